#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <metafx/plan/recomputation.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

class PlanProblem;

namespace detail {

class Activations;
class Footprint;

}  // namespace detail

/// Gives the seconds that a kernel takes with these operands and results, or nothing if it cannot tell.
using KernelTimeModel = std::function<std::optional<double>(const AnyOp&, MetaTensors operands, MetaTensors results)>;

namespace detail {

// Gives the joint graph of one step of a forward graph.
using JointCapture = std::function<AnyGraph(const AnyGraph& forward, const StepOptions& options)>;

// Gives the joint graph of a step that drops results, where that is not simply `problem.joint()` rewritten.
using DroppingCapture = std::function<AnyGraph(const PlanProblem& problem, const DroppedResults& dropped)>;

}  // namespace detail

/// A recomputation with the step that it leads to.
struct Candidate {
  Recomputation recomputation;
  /// The step's kernels, with those that run again.
  AnyGraph joint;
  /// The most storage alive between two kernels.
  Int peak_bytes = 0;
  /// Whether the step fits the problem's budget.
  bool fits = false;
  /// The time of the kernels that run again.
  double added_seconds = 0;
  /// The peak with the kernels' scratch space.
  Int allocated_bytes = 0;

  /// One that fits is better than one that does not. Then the quicker is better or, if neither fits, the smaller.
  [[nodiscard]] bool is_better_than(const Candidate& other) const {
    if (fits != other.fits) return fits;
    return fits ? added_seconds < other.added_seconds : allocated_bytes < other.allocated_bytes;
  }
};

/// A step that is to fit a budget, as planners see it.
class PlanProblem {
 public:
  /// The regions of `forward` are dropped. Kernels that `times` does not know take their modelled time.
  PlanProblem(AnyGraph forward, StepOptions options, Int budget_bytes, detail::JointCapture capture,
              KernelTimeModel times = {}, detail::DroppingCapture dropping = {});

  /// The forward graph, without its regions.
  [[nodiscard]] const AnyGraph& forward() const { return forward_; }
  /// The step without recomputation.
  [[nodiscard]] const AnyGraph& joint() const;
  /// On a GPU, a loss that was not stated and could be cross-entropy is here the one of the two that needs more memory.
  [[nodiscard]] const StepOptions& options() const { return options_; }
  [[nodiscard]] Int budget_bytes() const { return budget_bytes_; }
  /// Whether the step fits as it is.
  [[nodiscard]] bool fits_unplanned() const;

  /// The time of a kernel of `joint`. One whose cost is unknown takes as long as reading and writing its tensors.
  [[nodiscard]] double seconds(const AnyGraph& joint, AnyNode kernel) const;

  /// Builds the step that a recomputation leads to, and analyses it like any other.
  [[nodiscard]] Candidate evaluate(Recomputation recomputation) const;

  // What the planners that ship share.
  [[nodiscard]] detail::Footprint footprint(const AnyGraph& joint) const;
  [[nodiscard]] const detail::Footprint& unplanned_footprint() const;
  [[nodiscard]] double step_seconds(const AnyGraph& joint) const;
  [[nodiscard]] const detail::Activations& activations() const;
  // The least budget that `candidate` fits, with either loss.
  [[nodiscard]] Int least_budget(const Candidate& candidate) const;
  [[nodiscard]] bool has_two_losses() const { return other_loss_ != nullptr; }
  [[nodiscard]] PlanProblem with_budget(Int budget_bytes) const {
    PlanProblem other = *this;
    other.budget_bytes_ = budget_bytes;
    return other;
  }
  // The same problem for the other branches that data may select.
  [[nodiscard]] std::vector<PlanProblem> other_cases() const;

 private:
  [[nodiscard]] double seconds(AnyNode kernel, MetaTensors operands) const;
  struct Unplanned;

  [[nodiscard]] AnyGraph joint_for(const Recomputation& recomputation) const;

  AnyGraph forward_;
  StepOptions options_;
  Int budget_bytes_;
  detail::JointCapture capture_;
  KernelTimeModel times_;
  detail::DroppingCapture dropping_;
  std::shared_ptr<const Unplanned> unplanned_;
  // The problem with the loss that needs less, which a candidate must fit too. It may be null.
  std::shared_ptr<const PlanProblem> other_loss_;
};

/// Decides what to recompute. `solve` gives the best candidate that it finds, as `Candidate::is_better_than` has it.
template <class P>
concept Planner = requires(const P& planner, const PlanProblem& problem) {
  { planner.name } -> std::convertible_to<std::string_view>;
  { planner.solve(problem) } -> std::same_as<Candidate>;
};

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/plan/problem.ipp>
#endif
