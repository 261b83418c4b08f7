#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/module/planned_module.hpp>
#endif

#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/eager/eager_plan.hpp>
#include <metafx/libtorch/eager/hooking_engine.hpp>
#include <metafx/libtorch/eager/recomputer.hpp>
#include <metafx/libtorch/eager/simulation.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <string>
#include <utility>

namespace metafx::detail {

inline Tensors weights_at(const Inventory& inventory, const std::vector<std::string>& paths) {
  Tensors weights;
  for (const std::string& path : paths) {
    const auto found = std::ranges::find(inventory.state, path, &StateTensor::path);
    require<Error>(found != inventory.state.end(), "the plan is for another model: this one has no parameter ", path);
    weights.push_back(found->tensor);
  }
  return weights;
}

METAFX_INLINE Tensors planned_weights(const Inventory& inventory, const Plan& plan) {
  require<Error>(plan.kernels.has_value(),
                 "the plan is for a graph, and not for a module's own forward: make it with make_plan(model, budget, "
                 "inputs...), or apply it to the GraphModule");
  return weights_at(inventory, plan.kernels->weights);
}

METAFX_INLINE void run_recomputing(const DroppedKernels& dropped, const Tensors& weights,
                                   c10::function_ref<void()> forward) {
  const TraceEvents* const events = current_hooks().events;
  if (!at::GradMode::is_enabled() || dropped.results.empty() || (events != nullptr && !events->runs_backward()))
    return forward();
  require<Error>(events == nullptr || events->can_replay_kernels(),
                 "a planned module cannot be profiled as a part of another: profile it alone, or simulate the loop");
  HookingEngine::install();
  const Recomputer recomputer(dropped, weights);
  forward();
}

// The simulation takes the meta device for the modelled one.
inline Tensors add_inputs(Inventory& inventory, const TracedRoot& root) {
  Tensors inputs;
  for (const MetaArg& input : root.inputs) {
    const MetaTensor& meta = input.tensor;
    std::string name(root.input_name(inputs.size()).view());
    if (name.empty()) name = inputs.empty() ? "input" : concat("input_", inputs.size());
    require<Error>(meta.defined(), "input ", name, " has no sizes");
    at::Tensor& tensor = inputs.emplace_back(
        at::detail::empty_strided_meta(to_aten(meta.sizes), to_aten(meta.strides), to_scalar_type(meta.dtype)));
    inventory.state.push_back({name, tensor.set_requires_grad(meta.requires_grad), Role::Input});
  }
  return inputs;
}

METAFX_INLINE AnyStep record_planned_module(const OpTable& table, const TracedRoot& root, const StepOptions& options,
                                            const DroppedKernels& dropped) {
  Inventory inventory = root.inventory();
  require<Error>(
      !inventory.modules.empty(),
      "a plan names the weights of a module, and a callable hides them: plan with_forward(module, callable)");
  std::erase_if(inventory.state, [](const StateTensor& state) { return !state.tensor.defined(); });
  const Tensors weights = weights_at(inventory, dropped.weights);
  const Tensors inputs = add_inputs(inventory, root);

  const c10::InferenceMode ordinary_tensors(false);
  EagerSimulation simulation(table, options.device,
                             {.reports_modules = false, .shows_devices = false, .leftovers = LeftoversReach::State},
                             inventory);
  simulation.put_all_on_device();
  simulation.declare(inventory, true);
  const auto forward = [&] {
    simulation.enter_module(std::nullopt);
    const auto leave = c10::make_scope_exit([&] { simulation.leave_module(); });
    Tensors outputs;
    run_recomputing(dropped, weights, [&] { outputs = root.call(inputs).tensors; });
    return outputs;
  };
  return simulation.run_step(options, {forward});
}

METAFX_INLINE Plan plan_module(const OpTable& table, const TracedRoot& root, Int budget_bytes,
                               const StepOptions& options) {
  const auto capture = [&](const StepOptions& step, const EagerChanges& changes) -> std::optional<AnyStep> {
    if (!changes.checkpointed.empty()) return std::nullopt;
    return record_planned_module(table, root, step, changes.dropped);
  };
  return EagerPlanner(capture, options).solve(budget_bytes).plan;
}

}  // namespace metafx::detail
