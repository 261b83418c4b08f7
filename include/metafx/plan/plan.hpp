#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <metafx/device/cuda_memory.hpp>
#include <metafx/plan/checkpoints.hpp>
#include <metafx/plan/kernel_names.hpp>
#include <metafx/plan/signature.hpp>
#include <metafx/step/step_options.hpp>
#include <metafx/support/count.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace metafx {

/// The kernels of one module that run again, without those of its children.
struct RecomputedModule {
  std::string path{};
  /// The names of the kernels, without views.
  std::vector<std::string> ops{};
  /// The size of what they make.
  Int bytes = 0;
  Count flops{};
  /// The time that they add to the step.
  double seconds = 0;

  friend bool operator==(const RecomputedModule&, const RecomputedModule&) = default;
};

/// The modules of an eager program to wrap in `torch.utils.checkpoint`, and the step that this gives.
struct ModuleCheckpoints {
  std::vector<std::string> paths{};
  Int peak_bytes = 0;
  double seconds = 0;
  /// Whether that step fits the budget. If not, `paths` are all of the model's blocks.
  bool fits = false;
};

/// What to recompute so that one step of one graph fits a budget. Print it with `<<`, and keep it with `save_plan`.
struct Plan {
  /// What the report calls the model.
  std::string name{};
  /// The name of the planner that made it, such as `"min-cut"`.
  std::string planner{};
  /// A hash of the calls, wiring and sizes of the graph that the plan is for.
  std::uint64_t signature = 0;
  /// The inputs of that graph.
  std::vector<NamedTensor> inputs{};
  /// The step that the plan is for.
  StepOptions options{};
  Int budget_bytes = 0;
  Recomputation recomputation{};

  /// As `MemoryProfile::peak_bytes`, with the plan.
  Int peak_bytes = 0;
  /// As `MemoryProfile::peak_bytes`, without the plan.
  Int unplanned_peak_bytes = 0;
  /// On a GPU: what the planned step takes of the budget.
  std::optional<CudaMemory> cuda{};
  /// The FLOPs that backward does again.
  Count recompute_flops{};
  /// The FLOPs of forward, to compare those with.
  Count forward_flops{};
  /// The modelled time of the step with the plan.
  double seconds = 0;
  /// The modelled time of the step without the plan.
  double unplanned_seconds = 0;
  /// As `Profile::upper_bound`.
  bool upper_bound = false;
  /// As `Profile::uncounted_ops`.
  std::vector<std::string> uncounted_ops{};
  /// As `Profile::assumptions`.
  std::vector<std::string> assumptions{};
  /// What runs again, by module, in the order of forward.
  std::vector<RecomputedModule> modules{};
  /// As `MemoryProfile::allocated_bytes`, with the plan.
  Int allocated_bytes = 0;
  /// For an eager program: what comes nearest to the plan in PyTorch's own terms. It is not saved.
  std::optional<ModuleCheckpoints> nearest{};
  /// For an eager program: `recomputation`, by names that hold at every size.
  std::optional<detail::DroppedKernels> kernels{};
};

/// No plan fits the budget.
class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, Int smallest_budget_bytes)
      : Error(message), smallest_budget_bytes_(smallest_budget_bytes) {}

  /// The least budget for which the same planner finds a plan.
  [[nodiscard]] Int smallest_budget_bytes() const { return smallest_budget_bytes_; }

 private:
  Int smallest_budget_bytes_;
};

namespace detail {

inline void check_plan_inputs(const Plan& plan, MetaTensors inputs) {
  require<Error>(inputs.size() == plan.inputs.size(), "the plan is for another graph, which has ", plan.inputs.size(),
                 " inputs and not ", inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, planned] = plan.inputs[i];
    require<Error>(inputs[i].sizes == planned.sizes && inputs[i].dtype == planned.dtype, "the plan is for input ", name,
                   " as ", planned, ", not ", inputs[i], ": make a plan for these sizes");
  }
}

// Whether no input is larger than the plan's in any dimension.
inline bool are_within_plan(const Plan& plan, MetaTensors inputs) {
  return std::ranges::equal(inputs, plan.inputs, [](const MetaTensor& given, const NamedTensor& planned) {
    return given.dtype == planned.tensor.dtype &&
           std::ranges::equal(given.sizes, planned.tensor.sizes, std::less_equal());
  });
}

inline void check_plan(const Plan& plan, const AnyGraph& forward) {
  require<Error>(!plan.kernels, "the plan is for a module's own forward, and not for a graph: make one for the graph");
  check_plan_inputs(plan, input_metadata(forward));
  require<Error>(
      plan.signature == plan_signature(forward),
      "the plan is for another graph: the calls, the weights, what is frozen or the mode of training differ");
}

inline std::string autocast_text(std::optional<DType> dtype) {
  return dtype ? concat("autocast to ", *dtype) : "no autocast";
}

// The device and autocast decide which kernels a step has.
inline void check_plan_kernels(const StepOptions& planned, Device device, std::optional<DType> autocast) {
  require<Error>(device == planned.device.kind, "the plan is for the kernels of ", planned.device.name,
                 ", and the module runs on ", device);
  require<Error>(autocast == planned.autocast, "the plan is for ", autocast_text(planned.autocast),
                 ", and the module runs with ", autocast_text(autocast));
}

// `forward` with the plan's regions, if it has any, in the place of its own. A plan for another graph is refused.
inline AnyGraph planned_forward(AnyGraph forward, const Plan& plan) {
  check_plan(plan, forward);
  forward.other_cases().clear();  // a plan names the calls of one
  const auto* checkpoints = std::get_if<Checkpoints>(&plan.recomputation);
  return with_checkpoints(std::move(forward), checkpoints != nullptr ? *checkpoints : Checkpoints{});
}

}  // namespace detail
}  // namespace metafx
