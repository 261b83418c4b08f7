#pragma once

#include <algorithm>
#include <metafx/plan/plan.hpp>
#include <metafx/plan/problem.hpp>
#include <string_view>
#include <utility>

namespace metafx {

namespace detail {

void check_budget(Int budget, const AnyDevice& device);
Plan plan_of(const PlanProblem& problem, std::string_view planner, Candidate chosen);

}  // namespace detail

/// The default planner. It drops single results of kernels: those of pointwise ops, casts and norms first, and of
/// matrix products only when it must. Where `Rotor` or `Chen` does better, it gives their regions.
struct MinCut {
  static constexpr auto name = "min-cut";

  [[nodiscard]] static Candidate solve(const PlanProblem& problem);
};

/// Rotor's planner: the nested checkpoint regions that take the least time, on a chain of up to about 100 stages.
struct Rotor {
  static constexpr auto name = "rotor";

  [[nodiscard]] static Candidate solve(const PlanProblem& problem);
};

/// The planner of Chen, Xu, Zhang and Guestrin (2016): about the square root of n segments, each a checkpoint region.
/// It runs most of forward twice, whatever the budget.
struct Chen {
  static constexpr auto name = "chen";

  [[nodiscard]] static Candidate solve(const PlanProblem& problem);
};

/// The plan of `planner` for `problem`. A step that fits gets no recomputation, and one that cannot a `BudgetError`.
template <Planner P = MinCut>
Plan make_plan(const PlanProblem& problem, const P& planner = {}) {
  detail::check_budget(problem.budget_bytes(), problem.options().device);
  // Only the case that the graph holds is returned, but each must have a plan.
  for (const PlanProblem& other : problem.other_cases()) make_plan(other, planner);
  Candidate chosen = problem.fits_unplanned() ? problem.evaluate(Checkpoints{}) : planner.solve(problem);
  return detail::plan_of(problem, planner.name, std::move(chosen));
}

namespace detail {

// The budget has the allocator's gaps in it, and the peak has not.
struct LeastNeeds {
  Int budget_bytes;
  Int peak_bytes;
};

template <Planner P>
LeastNeeds least_needs(const PlanProblem& problem, const P& planner) {
  const PlanProblem hopeless = problem.with_budget(1);
  const Candidate smallest = planner.solve(hopeless);
  LeastNeeds least{hopeless.least_budget(smallest), smallest.peak_bytes};
  for (const PlanProblem& other : problem.other_cases()) {
    const LeastNeeds its = least_needs(other, planner);
    least = {std::max(least.budget_bytes, its.budget_bytes), std::max(least.peak_bytes, its.peak_bytes)};
  }
  return least;
}

}  // namespace detail

/// The least budget for which `planner` finds a plan, whatever the problem's own is.
template <Planner P = MinCut>
Int smallest_budget(const PlanProblem& problem, const P& planner = {}) {
  return detail::least_needs(problem, planner).budget_bytes;
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/plan/make_plan.ipp>
#endif
