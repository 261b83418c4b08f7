// The search among layouts, which runs a module's recorded calls again for each of them.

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
#include <metafx/libtorch/search/search_layouts.hpp>
#include <metafx/report/search/search_json.hpp>

#include "bindings.hpp"

namespace metafx::python {

void bind_search(py::module_& module) {
  using CaptureAtBatch = std::function<detail::AnyStep(Int batch, StepOptions)>;
  py::class_<Search>(module, "Search")
      .def("text", [](const Search& found) { return text_of([&](std::ostream& out) { out << found; }); })
      .def("json", [](const Search& found) { return text_of([&](std::ostream& out) { write_json(found, out); }); });
  module.def("search", [](const CaptureAtBatch& capture, StepOptions step, const std::optional<Cluster>& cluster,
                          std::optional<Int> gpus, Int global_batch, std::optional<Int> budget_bytes, bool offload,
                          std::size_t count, bool is_thorough,
                          const std::function<void(Int, std::size_t, std::size_t)>& report) {
    step.cluster = cluster;
    SearchOptions options{gpus, global_batch, budget_bytes, offload, count};
    if (is_thorough) options.effort = SIZE_MAX;
    options.on_progress = [&](const SearchProgress& done) { report(done.gpus, done.bounded, done.simulated); };
    const auto step_at = [&](Int batch) {
      try {
        return capture(batch, {.device = step.device, .loss = Loss::Sum});
      } catch (const py::error_already_set& error) {
        // As a batch norm does for a single sample.
        const py::gil_scoped_acquire gil;
        if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_RuntimeError)) throw;
        detail::fail(std::string(py::str(error.value())));
      }
    };
    const auto graph_for = [&](Int batch) { return Graph<>(detail::recorded_forward(step_at(batch), OpTable::of())); };
    // Autograd refuses to run under the interpreter's lock.
    const py::gil_scoped_release no_gil;
    return search_layouts(graph_for, step, options);
  });
}

}  // namespace metafx::python
