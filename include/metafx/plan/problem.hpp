#pragma once

#include <concepts>
#include <functional>
#include <metafx/device/roofline.hpp>
#include <metafx/plan/checkpoints.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <metafx/step/footprint.hpp>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

/// Gives the seconds that a kernel takes with these operands and results, or nothing if it cannot tell.
using KernelTimeModel = std::function<std::optional<double>(const AnyOp&, MetaTensors operands, MetaTensors results)>;

/// Gives the joint graph of a forward graph, for the options of the step that is being planned.
using JointCapture = std::function<AnyGraph(const AnyGraph& forward)>;

/// A recomputation with the step that it leads to.
struct Candidate {
  Recomputation recomputation;
  AnyGraph joint;
  Int peak_bytes = 0;
  bool fits = false;
  /// The time of the kernels that run again.
  double added_seconds = 0;

  /// One that fits is better than one that does not. Then the quicker is better or, if neither fits, the smaller.
  [[nodiscard]] bool is_better_than(const Candidate& other) const {
    if (fits != other.fits) return fits;
    return fits ? added_seconds < other.added_seconds : peak_bytes < other.peak_bytes;
  }
};

/// A step that is to fit a budget, as planners see it.
class PlanProblem {
 public:
  /// The regions of `forward` are dropped. Kernels that `times` does not know take their roofline time.
  PlanProblem(AnyGraph forward, StepOptions options, Int budget_bytes, JointCapture capture, KernelTimeModel times = {})
      : forward_(detail::with_checkpoints(std::move(forward), {})),
        options_(std::move(options)),
        budget_bytes_(budget_bytes),
        capture_(std::move(capture)),
        times_(std::move(times)),
        joint_(capture_(forward_)) {}

  [[nodiscard]] const AnyGraph& forward() const { return forward_; }
  /// The step without recomputation.
  [[nodiscard]] const AnyGraph& joint() const { return joint_; }
  [[nodiscard]] const StepOptions& options() const { return options_; }
  [[nodiscard]] Int budget_bytes() const { return budget_bytes_; }

  /// The time of a kernel of `joint`. One whose cost is unknown takes as long as reading and writing its tensors.
  [[nodiscard]] double seconds(const AnyGraph& joint, AnyNode kernel) const {
    if (!kernel.is_call()) return 0;
    std::vector<MetaTensor> operands;
    joint.gather_metadata(kernel.operands(), operands);
    std::optional<double> known = times_ ? times_(kernel.op(), operands, kernel.outputs()) : std::nullopt;
    if (!known) known = roofline_seconds(kernel.op(), operands, kernel.outputs(), options_.device);
    if (known) return *known;
    const Count bytes = detail::bytes_of(operands) + detail::bytes_of(kernel.outputs());
    return static_cast<double>(bytes) / options_.device.bandwidth;
  }

  [[nodiscard]] Footprint footprint(const AnyGraph& joint) const {
    return {joint, Liveness(joint, options_.zero), options_.device};
  }

  /// Builds the step that a recomputation leads to, and analyses it like any other.
  [[nodiscard]] Candidate evaluate(Recomputation recomputation) const {
    AnyGraph joint = joint_for(recomputation);
    const Footprint memory = footprint(joint);
    double added = 0;
    for (const AnyNode kernel : joint.nodes()) added += kernel.phase() == Phase::Recompute ? seconds(joint, kernel) : 0;
    return {std::move(recomputation), std::move(joint), memory.peak_bytes(), memory.fits(budget_bytes_), added};
  }

 private:
  [[nodiscard]] AnyGraph joint_for(const Recomputation& recomputation) const {
    if (const auto* dropped = std::get_if<DroppedResults>(&recomputation)) {
      return detail::rematerialize(forward_, joint_, *dropped);
    }
    const auto& checkpoints = std::get<Checkpoints>(recomputation);
    return checkpoints.regions.empty() ? joint_ : capture_(detail::with_checkpoints(forward_, checkpoints));
  }

  AnyGraph forward_;
  StepOptions options_;
  Int budget_bytes_;
  JointCapture capture_;
  KernelTimeModel times_;
  AnyGraph joint_;
};

/// Decides what to recompute. `solve` gives the best candidate that it finds, as `Candidate::is_better_than` has it.
template <class P>
concept Planner = requires(const P& planner, const PlanProblem& problem) {
  { planner.name } -> std::convertible_to<std::string_view>;
  { planner.solve(problem) } -> std::same_as<Candidate>;
};

}  // namespace metafx
