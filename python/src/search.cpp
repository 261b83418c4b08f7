// What runs a module's recorded calls again: the search among layouts, what-ifs, advice and the limits of a size.

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <metafx/libtorch/aten/aten_call.ipp>
#include <metafx/libtorch/aten/model.ipp>
#include <metafx/libtorch/capture/recording.ipp>
#include <metafx/libtorch/eager/recorded_forward.hpp>
#include <metafx/libtorch/run/checkpoint.ipp>
#include <metafx/libtorch/run/executable.ipp>
#include <metafx/libtorch/run/offload.ipp>
#include <metafx/libtorch/run/traced_function.ipp>
#include <metafx/libtorch/search/advise.hpp>
#include <metafx/libtorch/search/search_layouts.hpp>
#include <metafx/profile/eager_profile.hpp>
#include <metafx/report/decisions/advice_report.hpp>
#include <metafx/report/decisions/limits_report.hpp>
#include <metafx/report/search/search_json.hpp>

#include "bindings.hpp"
#include "options.hpp"

namespace metafx::python {
namespace {

// The program's step with these options, at a batch or a length.
using CaptureAtSize = std::function<detail::AnyStep(Int size, StepOptions)>;

Graph<> forward_at(Int size, const CaptureAtSize& capture, const AnyDevice& device) {
  try {
    return Graph<>(detail::recorded_forward(capture(size, {.device = device, .loss = Loss::Sum}), OpTable::of()));
  } catch (const py::error_already_set& error) {
    // As a batch norm does for a single sample, and a table of positions for too long a row.
    const py::gil_scoped_acquire gil;
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_RuntimeError) && !error.matches(PyExc_IndexError))
      throw;
    detail::fail(std::string(py::str(error.value())));
  }
}

std::pair<std::string, std::string> limits_of(const CaptureAtSize& capture, const StepOptions& step,
                                              const WhatIf& changes, Int budget_bytes, bool is_length) {
  const py::gil_scoped_release for_autograd;
  const Int unit = is_length ? detail::length_step : 1;
  const auto graph_for = [&](Int size) { return what_if(forward_at(size * unit, capture, step.device), changes); };
  const auto problem_for = [&](const AnyGraph& graph) {
    return PlanProblem(graph, changes.applied_to(step), budget_bytes,
                       [](const AnyGraph& forward, const StepOptions& options) {
                         return detail::record_kernels(forward, OpTable::of(), options);
                       });
  };
  const detail::NamedLimits limits{size_limits({.graph_for = graph_for, .widest_gap = 2}, problem_for), is_length,
                                   unit};
  return {text_of([&](std::ostream& out) { detail::print_limits(limits, out); }), text_of([&](std::ostream& out) {
            detail::JsonWriter json(out);
            json.object([&] { detail::write_limits(json, limits); });
          })};
}

}  // namespace

void bind_what_ifs(py::module_& module) {
  using Names = std::vector<std::string>;
  using Capture = std::function<detail::AnyStep(StepOptions)>;
  py::class_<WhatIf>(module, "WhatIf")
      .def(py::init([](Names checkpoint, Names freeze, std::optional<Int> rank, Names adapted,
                       const std::optional<std::string>& weights, std::optional<Int> loss_chunks, bool causal,
                       std::optional<Int> kv_cache) {
        WhatIf changes{std::move(checkpoint), std::move(freeze), {}, {}, loss_chunks, causal, kv_cache};
        if (rank) changes.lora = Lora{*rank, std::move(adapted)};
        if (weights)
          changes.weights = choose<Weights>(
              "weights", *weights, {{"bf16", Weights::BFloat16}, {"8bit", Weights::Int8}, {"4bit", Weights::Int4}});
        return changes;
      }));
  const auto forward_of = [](const Capture& capture, const StepOptions& step) {
    return Graph<>(detail::recorded_forward(capture({.device = step.device, .loss = Loss::Sum}), OpTable::of()));
  };
  module.def("what_if", [=](const Capture& capture, const StepOptions& step, const WhatIf& changes) {
    const py::gil_scoped_release for_autograd;
    return detail::with_profile(detail::record_graph_step(what_if(forward_of(capture, step), changes), OpTable::of(),
                                                          changes.applied_to(step)));
  });
  module.def("advise", [=](const Capture& capture, const StepOptions& step, const WhatIf& changes) {
    const py::gil_scoped_release for_autograd;
    const Advice advice = advise(forward_of(capture, step), step, changes);
    return std::pair(text_of([&](std::ostream& out) { out << advice; }),
                     text_of([&](std::ostream& out) { write_json(advice, out); }));
  });
  module.def("limits", &limits_of);
}

void bind_search(py::module_& module) {
  py::class_<Search>(module, "Search")
      .def("text", [](const Search& found) { return text_of([&](std::ostream& out) { out << found; }); })
      .def("json", [](const Search& found) { return text_of([&](std::ostream& out) { write_json(found, out); }); });
  module.def("search", [](const CaptureAtSize& capture, StepOptions step, const std::optional<Cluster>& cluster,
                          std::optional<Int> gpus, Int global_batch, std::optional<Int> budget_bytes, bool offload,
                          std::size_t count, bool is_thorough,
                          const std::function<void(Int, std::size_t, std::size_t)>& report) {
    step.cluster = cluster;
    SearchOptions options{gpus, global_batch, budget_bytes, offload, count};
    if (is_thorough) options.effort = SIZE_MAX;
    options.on_progress = [&](const SearchProgress& done) { report(done.gpus, done.bounded, done.simulated); };
    const auto graph_for = [&](Int batch) { return forward_at(batch, capture, step.device); };
    // Autograd refuses to run under the interpreter's lock.
    const py::gil_scoped_release no_gil;
    return search_layouts(graph_for, step, options);
  });
}

}  // namespace metafx::python
