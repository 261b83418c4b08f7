#pragma once

#include <algorithm>
#include <concepts>
#include <map>
#include <metafx/plan/make_plan.hpp>
#include <metafx/search/allowed_sizes.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

namespace metafx {

/// How far one size of a model can go within a budget.
struct SizeLimits {
  /// The largest size that fits with recomputation.
  Int largest = 0;
  /// The largest that fits without, or zero if none does.
  Int largest_unplanned = 0;
  /// Of the sizes that were tried, the one whose step takes the least time for its size.
  Int fastest = 0;
  /// The time of that step.
  double fastest_seconds = 0;
  /// Why the model takes no larger size, if that is the limit.
  std::string refusal{};
  /// The plan for the largest size.
  Plan plan{};
  /// The forward graph at the largest size.
  AnyGraph graph{};
};

/// The largest and the fastest size of `model` within a budget. `problem_for(graph)` gives the `PlanProblem` of one of
/// its graphs. If no size fits, this throws a `BudgetError`.
template <std::invocable<const AnyGraph&> ProblemFor, Planner P = MinCut>
SizeLimits size_limits(ModelAtSizes model, const ProblemFor& problem_for, const P& planner = {}) {
  detail::AllowedSizes sizes(std::move(model));
  SizeLimits limits;
  std::map<Int, double> seconds;
  Int budget = 0;
  bool can_recompute = true;
  limits.largest_unplanned = sizes.largest_after(0, [&](Int size, const AnyGraph& graph) {
    const PlanProblem problem = problem_for(graph);
    budget = problem.budget_bytes();
    can_recompute = !problem.options().inference;
    if (problem.fits_unplanned()) seconds[size] = problem.step_seconds(problem.joint());
    return seconds.contains(size);
  });

  std::optional<Plan> plan;
  Int too_large = detail::most_batch;
  const auto has_plan = [&](Int size, const AnyGraph& graph) {
    if (size >= too_large) return false;
    try {
      plan = make_plan(problem_for(graph), planner);
      seconds[size] = plan->seconds;
      return true;
    } catch (const BudgetError&) {
      return false;
    }
  };
  limits.largest = sizes.next_allowed(std::max<Int>(limits.largest_unplanned, 1)).value();
  if (can_recompute) {
    const auto need = [&](Int size, const AnyGraph& graph) {
      const detail::LeastNeeds least = detail::least_needs(problem_for(graph), planner);
      if (least.peak_bytes > budget) too_large = std::min(too_large, size);
      return least.budget_bytes;
    };
    // A plan that keeps more than the smallest may still leave the allocator fewer gaps.
    limits.largest = sizes.largest_after(sizes.largest_within(limits.largest + 1, budget, need), has_plan);
  }
  limits.graph = sizes.graph_for(limits.largest).value();
  limits.plan = plan ? *std::move(plan) : make_plan(problem_for(limits.graph), planner);
  seconds[limits.largest] = limits.plan.seconds;
  if (!sizes.next_allowed(limits.largest + 1) && !sizes.graph_for(limits.largest + 1)) limits.refusal = sizes.refusal();

  // Recomputing a little may cost less than a larger batch gains, and recomputing more then only costs.
  const auto fastest = [&] {
    return *std::ranges::min_element(seconds, {},
                                     [](auto step) { return step.second / static_cast<double>(step.first); });
  };
  for (std::optional<Int> size = sizes.next_allowed(limits.largest_unplanned + 1); size && *size < limits.largest;
       size = sizes.next_allowed(2 * *size)) {
    if (!has_plan(*size, sizes.graph_for(*size).value()) || fastest().first < *size) break;
  }
  std::tie(limits.fastest, limits.fastest_seconds) = fastest();
  return limits;
}

}  // namespace metafx
