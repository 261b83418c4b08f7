#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/plan/planned_module.hpp>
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

// An example keeps its values, on which the model's path may depend. The meta device stands for the modelled one.
inline Inventory inputs_of(const TracedRoot& root, const Tensors& examples) {
  Inventory inputs;
  for (std::size_t i = 0; i < root.inputs.size(); ++i) {
    const MetaTensor& meta = root.inputs[i].tensor;
    std::string name(root.input_name(i).view());
    if (name.empty()) name = i == 0 ? "input" : concat("input_", i);
    require<Error>(meta.defined(), "input ", name, " has no sizes");
    const at::Tensor tensor =
        examples[i].defined()
            ? examples[i].tensor_data()
            : at::detail::empty_strided_meta(to_aten(meta.sizes), to_aten(meta.strides), to_scalar_type(meta.dtype));
    inputs.state.push_back({name, tensor.set_requires_grad(meta.requires_grad), Role::Input});
  }
  return inputs;
}

// Nothing, if forward has replaced the data of a weight, as a flow does that initialises itself from its first batch.
inline std::optional<AnyStep> run_planned_module(const OpTable& table, const ModuleCall& call,
                                                 const StepOptions& options, const DroppedKernels& dropped,
                                                 bool warms_up) {
  Inventory model = call.root.inventory();
  require<Error>(
      !model.modules.empty(),
      "a plan names the weights of a module, and a callable hides them: plan with_forward(module, callable)");
  std::erase_if(model.state, [](const StateTensor& state) { return !state.tensor.defined(); });
  const Tensors weights = weights_at(model, dropped.weights);
  const Inventory given = inputs_of(call.root, call.examples);
  Tensors inputs;
  for (const StateTensor& input : given.state) inputs.push_back(input.tensor);

  const c10::InferenceMode ordinary_tensors(false);
  EagerSimulation simulation(
      table, options.device,
      {.reports_modules = false, .shows_devices = false, .is_whole_program = false, .leftovers = LeftoversReach::State},
      model);
  simulation.put_all_on_device();
  simulation.declare(given, true);
  if (warms_up) {
    simulation.declare(model);
    call.root.call(inputs);
  }
  simulation.declare(model, true);
  const auto forward = [&] {
    simulation.enter_module(std::nullopt);
    const auto leave = c10::make_scope_exit([&] { simulation.leave_module(); });
    Tensors outputs;
    run_recomputing(dropped, weights, [&] { outputs = call.root.call(inputs).tensors; });
    return outputs;
  };
  AnyStep step = simulation.run_step(options, {forward});
  const auto is_replaced = [&](const StateTensor& state) {
    return state.role == Role::Parameter && !simulation.is_parameter(state.tensor);
  };
  if (!warms_up && std::ranges::any_of(model.state, is_replaced)) return std::nullopt;
  return step;
}

METAFX_INLINE AnyStep record_planned_module(const OpTable& table, const ModuleCall& call, const StepOptions& options,
                                            const DroppedKernels& dropped) {
  std::optional<AnyStep> step = run_planned_module(table, call, options, dropped, false);
  return step ? std::move(*step) : run_planned_module(table, call, options, dropped, true).value();
}

METAFX_INLINE Plan plan_module(const OpTable& table, const ModuleCall& call, Int budget_bytes,
                               const StepOptions& options) {
  const auto capture = [&](const StepOptions& step, const EagerChanges& changes) -> std::optional<AnyStep> {
    if (!changes.checkpointed.empty()) return std::nullopt;
    return record_planned_module(table, call, step, changes.dropped);
  };
  return EagerPlanner(capture, options).solve(budget_bytes).plan;
}

}  // namespace metafx::detail
