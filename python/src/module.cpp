// The extension module metafx._core. python/metafx/_core.pyi describes it.

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/csrc/utils/pybind.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <metafx/device/cluster_description.hpp>
#include <metafx/libtorch/eager/eager_plan.hpp>
#include <metafx/libtorch/eager/recomputer.hpp>
#include <metafx/libtorch/eager/simulation.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/profile/eager_profile.hpp>
#include <metafx/report/decisions/cost_report.hpp>
#include <metafx/report/decisions/diff_report.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/report/predicted_timeline.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/report/profile_json.hpp>
#include <metafx/report/timeline_json.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "frontend.hpp"
#include "options.hpp"

namespace metafx::python {
namespace {

using namespace py::literals;
using detail::AnyStep;
using detail::EagerSimulation;
using detail::ProfiledStep;
using Named = std::vector<std::pair<std::string, at::Tensor>>;

// Python decides when a scope ends, which its collector must not.
template <class T>
class Scope {
 public:
  template <class... Args>
  explicit Scope(std::in_place_t /*tag*/, Args&&... args) : held_(std::make_unique<T>(std::forward<Args>(args)...)) {}

  T& operator*() const {
    require<Error>(held_ != nullptr, "the simulation has ended");
    return *held_;
  }
  T* operator->() const { return &**this; }
  void close() { held_.reset(); }

 private:
  std::unique_ptr<T> held_;
};

template <class T, class Result, class... Args>
auto in_scope(Result (T::*method)(Args...)) {
  return [method](const Scope<T>& scope, Args... args) { return (*scope.*method)(std::forward<Args>(args)...); };
}

template <class T, class Result, class... Args>
auto in_scope(Result (T::*method)(Args...) const) {
  return [method](const Scope<T>& scope, Args... args) { return (*scope.*method)(std::forward<Args>(args)...); };
}

GroupBy group_named(const std::string& by) {
  return choose<GroupBy>("by", by, {{"module", GroupBy::Module}, {"op", GroupBy::Op}, {"node", GroupBy::Node}});
}

void append_state(std::vector<detail::StateTensor>& state, const Named& tensors, Role role) {
  for (const auto& [path, tensor] : tensors) state.push_back({path, tensor, role});
}

detail::Inventory make_inventory(const std::vector<std::pair<std::string, std::string>>& modules,
                                 const Named& parameters, const Named& buffers, const Named& inputs,
                                 std::set<std::string> trained_parts) {
  detail::Inventory inventory{.trained_parts = std::move(trained_parts)};
  for (const auto& [path, type] : modules) inventory.modules.push_back({path, type});
  append_state(inventory.state, parameters, Role::Parameter);
  append_state(inventory.state, buffers, Role::Buffer);
  append_state(inventory.state, inputs, Role::Input);
  return inventory;
}

void bind_options(py::module_& module) {
  py::class_<AnyDevice>(module, "Device")
      .def_static("named", [](const std::string& name) { return device_named(name); })
      .def_static("names", &detail::shipped_device_names)
      .def_static("described",
                  [](const py::dict& description) { return detail::described_device(DictDescription(description)); })
      .def_readonly("name", &AnyDevice::name)
      .def_readonly("memory_bytes", &AnyDevice::memory_bytes)
      .def_readonly("processors", &AnyDevice::processors)
      .def_readonly("context_bytes", &AnyDevice::context_bytes)
      .def_readonly("compute_capability", &AnyDevice::compute_capability)
      .def_property_readonly("is_gpu", [](const AnyDevice& device) { return device.kind == Device::CUDA; });
  py::class_<Cluster>(module, "Cluster").def_readonly("gpus_per_node", &Cluster::gpus_per_node);
  module.def("usual_cluster", &usual_cluster);
  module.def("described_cluster",
             [](const AnyDevice& device, std::optional<Int> gpus_per_node, const std::optional<std::string>& link,
                const std::optional<std::string>& network) {
               const auto rate = [](const std::optional<std::string>& text) {
                 return text ? std::optional(detail::link_rate(*text)) : std::nullopt;
               };
               return detail::ClusterDescription{gpus_per_node, rate(link), rate(network)}.for_device(device);
             });
  py::class_<StepOptions>(module, "StepOptions")
      .def(py::init(&step_options), "device"_a, "inference"_a, "autocast"_a, "loss"_a, "has_own_loss"_a,
           "keep_outputs"_a, "accumulation"_a, "optimizer"_a, "foreach"_a, "master_weights"_a, "zero"_a, "ranks"_a,
           "fused"_a, "eval_mode"_a, "tf32"_a, "allocator"_a)
      .def_readonly("device", &StepOptions::device)
      .def_readonly("keep_outputs", &StepOptions::keep_outputs);
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
}

void bind_simulation(py::module_& module) {
  using Held = Scope<EagerSimulation>;
  const auto key = [](const py::handle& object) -> const void* { return object.ptr(); };
  py::class_<detail::Inventory>(module, "Inventory")
      .def(py::init(&make_inventory), "modules"_a, "parameters"_a, "buffers"_a, "inputs"_a, "trained_parts"_a);
  py::class_<AnyStep>(module, "Step");
  py::class_<Held>(module, "Simulation")
      .def(py::init([](const AnyDevice& device, py::function name_file, py::dict costs,
                       std::function<Int(const std::string&)> group_stride, const std::optional<Cluster>& cluster) {
        detail::Frontend frontend = make_frontend(std::move(name_file), std::move(costs));
        frontend.group_stride = std::move(group_stride);
        frontend.cluster = cluster;
        return Held(std::in_place, OpTable::of<DefaultOps>(), device, std::move(frontend));
      }))
      .def("close",
           [](Held& held) {
             held.close();
             // PyTorch has taken the modelled GPU for a real one that is ready.
             torch::utils::set_requires_device_init(at::kCUDA, true);
           })
      .def("declare", in_scope(&EagerSimulation::declare))
      .def_static("give_address", &EagerSimulation::give_address)
      .def_static("forget_values", &EagerSimulation::forget_values)
      .def("begin_forward", [key](const Held& held, const py::handle& model,
                                  const detail::Inventory& inventory) { held->begin_forward(key(model), inventory); })
      .def("end_forward", in_scope(&EagerSimulation::end_forward))
      .def("enter_module", in_scope(&EagerSimulation::enter_module))
      .def("leave_module", in_scope(&EagerSimulation::leave_module))
      .def("is_in_model", in_scope(&EagerSimulation::is_in_model))
      .def("begin_update", in_scope(&EagerSimulation::begin_update))
      .def("end_update", [key](const Held& held, const py::handle& optimizer,
                               std::string name) { held->end_update(key(optimizer), std::move(name)); })
      .def("pause", in_scope(&EagerSimulation::pause))
      .def("is_paused", in_scope(&EagerSimulation::is_paused))
      .def("enter_library", in_scope(&EagerSimulation::enter_library))
      .def("resize", in_scope(&EagerSimulation::resize))
      .def("set_stream", in_scope(&EagerSimulation::set_stream))
      .def("set_ranks", in_scope(&EagerSimulation::set_ranks))
      .def("synchronize", in_scope(&EagerSimulation::synchronize))
      .def("copy_to_host", in_scope(&EagerSimulation::copy_to_host))
      .def("readable", in_scope(&EagerSimulation::readable))
      .def("shows_on_gpu", in_scope(&EagerSimulation::shows_on_gpu))
      .def(
          "allocator", [](const Held& held) { return &held->allocator(); }, py::return_value_policy::reference)
      .def("steps", in_scope(&EagerSimulation::steps))
      .def("last_step", in_scope(&EagerSimulation::last_step))
      .def("assume", in_scope(&EagerSimulation::assume))
      .def("ignore_compile", in_scope(&EagerSimulation::ignore_compile))
      .def("run_step", [](const Held& held, const StepOptions& options, std::function<detail::Tensors()> forward,
                          std::function<at::Tensor()> loss) {
        const detail::EagerStep step{std::move(forward), std::move(loss)};
        const py::gil_scoped_release for_autograd;
        return held->run_step(options, step);
      });
  py::class_<CachingAllocator>(module, "Allocator")
      .def("allocated_bytes", &CachingAllocator::allocated_bytes)
      .def("reserved_bytes", &CachingAllocator::reserved_bytes)
      .def("peak_allocated_bytes", &CachingAllocator::peak_allocated_bytes)
      .def("peak_reserved_bytes", &CachingAllocator::peak_reserved_bytes)
      .def("retries", &CachingAllocator::retries)
      .def("reset_peaks", &CachingAllocator::reset_peaks)
      .def("empty_cache", &CachingAllocator::empty_cache);
  // The bits of our two keys. That of the functionality, which the CPU's key shares, must stay.
  static const auto hook_bits = c10::DispatchKeySet(detail::call_key).raw_repr() |
                                c10::DispatchKeySet(c10::toBackendComponent(detail::kernel_key)).raw_repr();
  module.attr("HOOK_KEY_BITS") = hook_bits;
  module.def("restore_hook_keys", [] {
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    keys.excluded_ = c10::DispatchKeySet::from_raw_repr(keys.excluded_.raw_repr() & ~hook_bits);
    c10::impl::_force_tls_local_dispatch_key_set(keys);
  });
  module.def("lacks_values", &detail::lacks_values);
  module.def("is_simulated", &detail::is_simulated);
}

void bind_reports(py::module_& module) {
  const auto write_page = [](const ProfiledStep& report, std::ostream& out) {
    detail::html::write_step_page(report.profile, report.step, out);
  };
  py::class_<ProfiledStep>(module, "Report")
      .def(
          "text",
          [](const ProfiledStep& report, const std::string& by, std::optional<std::size_t> depth, std::size_t tensors) {
            return text_of(
                [&](std::ostream& out) { print_profile(report.profile, out, {group_named(by), depth, tensors}); });
          })
      .def("json",
           [](const ProfiledStep& report) {
             return text_of([&](std::ostream& out) { write_json(report.profile, out); });
           })
      .def("html",
           [=](const ProfiledStep& report) { return text_of([&](std::ostream& out) { write_page(report, out); }); })
      .def("save_html",
           [=](const ProfiledStep& report, const std::filesystem::path& file) {
             detail::save_output(file, detail::html_output, [&](std::ostream& out) { write_page(report, out); });
           })
      .def("save_trace",
           [](const ProfiledStep& report, const std::filesystem::path& file) {
             save_timeline(predicted_timeline(report.step), file);
           })
      .def("save_csv", [](const ProfiledStep& report, const std::filesystem::path& file, const std::string& by) {
        save_csv(report.profile, file, group_named(by));
      });
  module.def("profile", &detail::profile_eager);
  module.def("diff", [](const ProfiledStep& before, const ProfiledStep& after) {
    const ProfileDiff changes = diff(before.profile, after.profile);
    return std::pair(text_of([&](std::ostream& out) { out << changes; }),
                     text_of([&](std::ostream& out) { write_json(changes, out); }));
  });
  module.def("training_cost", [](const ProfiledStep& report, double tokens, std::optional<double> price) {
    const Profile& profile = report.profile;
    require<Error>(
        !profile.job || profile.job->ranks == 1,
        "a simulated rank does not tell how the others divide the tokens: ask metafx.search for the speed of all");
    const TrainingCost cost = training_cost(throughput_of(profile), 1, tokens, price);
    return std::pair(text_of([&](std::ostream& out) { out << cost; }), text_of([&](std::ostream& out) {
                       detail::JsonWriter json(out);
                       detail::write_cost(json, cost);
                     }));
  });
  module.def("check_html_file",
             [](const std::filesystem::path& file) { detail::check_output(file, detail::html_output); });
  module.def("check_trace_file",
             [](const std::filesystem::path& file) { detail::check_output(file, detail::timeline_output); });
  module.def("check_csv_file",
             [](const std::filesystem::path& file) { detail::check_output(file, detail::csv_output); });
}

void bind_dropped_kernels(py::module_& module) {
  using detail::DroppedKernels;
  using Name = std::tuple<std::size_t, std::size_t, std::string, std::size_t, std::uint32_t>;
  using State = std::pair<std::vector<std::string>, std::vector<Name>>;
  const auto state_of = [](const DroppedKernels& dropped) {
    State state{dropped.weights, {}};
    for (const auto& [weight, visit, op, occurrence, index] : dropped.results)
      state.second.emplace_back(weight, visit, op, occurrence, index);
    return state;
  };
  const auto from_state = [](const State& state) {
    DroppedKernels dropped{state.first};
    for (const auto& [weight, visit, op, occurrence, index] : state.second)
      dropped.results.insert({weight, visit, op, occurrence, index});
    return dropped;
  };
  py::class_<DroppedKernels>(module, "DroppedKernels")
      .def_readonly("weights", &DroppedKernels::weights)
      .def("__len__", [](const DroppedKernels& dropped) { return dropped.results.size(); })
      .def(py::pickle(+state_of, +from_state));
  py::class_<detail::SavedTensor, std::shared_ptr<detail::SavedTensor>>(module, "SavedTensor")
      .def("unpack", &detail::SavedTensor::unpack);
  using Held = Scope<detail::Recomputer>;
  py::class_<Held>(module, "Recomputer")
      .def(py::init([](const DroppedKernels& dropped, const detail::Tensors& weights) {
             return Held(std::in_place, dropped, weights);
           }),
           py::keep_alive<1, 2>())
      .def("pack", in_scope(&detail::Recomputer::pack))
      .def("close", &Held::close);
}

void bind_plans(py::module_& module) {
  using detail::EagerPlan;
  const auto write_page = [](const EagerPlan& made, std::ostream& out) {
    detail::html::write_plan_page(made.planned.profile, made.plan, made.unplanned, made.planned.step, out);
  };
  py::class_<EagerPlan>(module, "Plan")
      .def_property_readonly("dropped", [](const EagerPlan& made) { return made.plan.kernels.value(); })
      .def_readonly("report", &EagerPlan::planned)
      .def_property_readonly("peak_bytes", [](const EagerPlan& made) { return made.plan.peak_bytes; })
      .def_property_readonly("unplanned_peak_bytes",
                             [](const EagerPlan& made) { return made.plan.unplanned_peak_bytes; })
      .def_property_readonly("checkpoint_modules",
                             [](const EagerPlan& made) -> std::optional<std::vector<std::string>> {
                               if (made.plan.kernels.value().results.empty()) return std::vector<std::string>();
                               return made.plan.nearest && made.plan.nearest->fits
                                          ? std::optional(made.plan.nearest->paths)
                                          : std::nullopt;
                             })
      .def("text", [](const EagerPlan& made) { return text_of([&](std::ostream& out) { out << made.plan; }); })
      .def("html", [=](const EagerPlan& made) { return text_of([&](std::ostream& out) { write_page(made, out); }); })
      .def("save_html", [=](const EagerPlan& made, const std::filesystem::path& file) {
        detail::save_output(file, detail::html_output, [&](std::ostream& out) { write_page(made, out); });
      });
  using Capture = std::function<std::optional<AnyStep>(StepOptions, detail::DroppedKernels, std::vector<std::string>)>;
  module.def("plan", [](const Capture& capture, const StepOptions& options, Int budget_bytes) {
    const auto with_changes = [&](const StepOptions& step, const detail::EagerChanges& changes) {
      return capture(step, changes.dropped, changes.checkpointed);
    };
    return detail::EagerPlanner(with_changes, options).solve(budget_bytes);
  });
}

void bind_errors(py::module_& module) {
  const auto& error = py::register_local_exception<Error>(module, "Error", PyExc_RuntimeError);
  static const py::handle budget_error = py::exception<BudgetError>(module, "BudgetError", error).release();
  error.attr("__doc__") = "The model cannot be analysed as asked. The message names the cause.";
  budget_error.attr("__doc__") = "Nothing fits the budget. Its `smallest_budget_bytes` is the least that would do.";
  py::register_local_exception_translator(
      [](std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
        try {
          std::rethrow_exception(thrown);
        } catch (const BudgetError& caught) {
          const py::object raised = budget_error(caught.what());
          raised.attr("smallest_budget_bytes") = caught.smallest_budget_bytes();
          py::set_error(budget_error, raised);
        }
      });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  bind_errors(module);
  bind_options(module);
  bind_simulation(module);
  bind_reports(module);
  bind_dropped_kernels(module);
  bind_plans(module);
  bind_what_ifs(module);
  bind_search(module);
}

}  // namespace metafx::python
