#pragma once

#ifdef METAFX_COMPILED
#include <metafx/plan/make_plan.hpp>
#endif

#include <algorithm>
#include <cmath>
#include <map>
#include <metafx/analysis/cost.hpp>
#include <metafx/plan/plan.hpp>
#include <metafx/plan/planners/chen.hpp>
#include <metafx/plan/planners/min_cut.hpp>
#include <metafx/plan/planners/rotor.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/step/footprint.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/support/units.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

inline std::vector<RecomputedModule> recomputed_modules(const PlanProblem& problem, const AnyGraph& joint) {
  const auto costs = node_costs(joint);
  std::map<std::string_view, RecomputedModule> by_path;
  for (const AnyNode kernel : joint.nodes()) {
    if (kernel.phase() != Phase::Recompute) continue;
    RecomputedModule& row = by_path[kernel.module()];
    for (const MetaTensor& result : kernel.outputs()) {
      const auto holds = [&](const Operand& operand) { return joint.metadata(operand).storage == result.storage; };
      if (std::ranges::none_of(kernel.operands(), holds)) row.bytes += result.storage_bytes;
    }
    // These are the copies of a batch norm's statistics.
    const bool is_incidental = kernel.is<ops::Clone>() && joint.node(kernel.operands()[0].value()->node).role();
    const std::string op = kernel.op().name();
    if (kernel.op().work() != Work::None && !is_incidental && std::ranges::find(row.ops, op) == row.ops.end()) {
      row.ops.push_back(op);
    }
    row.flops += costs[kernel].value_or(Cost{}).flops;
    row.seconds += problem.seconds(joint, kernel);
  }
  std::vector<RecomputedModule> modules;
  for (const AnyNode kernel : joint.nodes()) {
    auto found = by_path.extract(kernel.module());
    if (!found || found.mapped().ops.empty()) continue;
    modules.push_back(std::move(found.mapped()));
    modules.back().path = kernel.module();
  }
  return modules;
}

inline Int rounded_up_for_print(Int bytes) {
  Int unit = 1;
  while (bytes / unit >= 1000) unit *= 10;
  return bytes > INT64_MAX - unit ? bytes : ceil_div(bytes, unit) * unit;
}

METAFX_INLINE void check_budget(Int budget, const AnyDevice& device) {
  require<Error>(budget > 0, "a budget cannot be ", budget, " bytes");
  if (!device.memory_bytes || budget <= *device.memory_bytes) return;
  fail("the budget of ", format_bytes(budget), " is more than the ", format_bytes(*device.memory_bytes), " that ",
       device.name, " has: give at most ", *device.memory_bytes, " bytes, or model a larger device");
}

METAFX_INLINE Plan plan_of(const PlanProblem& problem, std::string_view planner, Candidate chosen) {
  if (!chosen.fits) {
    const Int smallest = problem.least_budget(chosen);
    throw BudgetError(
        concat("no plan fits ", format_bytes(problem.budget_bytes()), ": the smallest budget that does is ",
               format_bytes(rounded_up_for_print(smallest)), " (", smallest, " bytes)"),
        smallest);
  }
  Profile profile = summarize({problem.forward(), chosen.joint, problem.options()});
  if (problem.has_two_losses()) {
    profile.assumptions.push_back(
        concat("No loss was chosen, so the plan fits with the sum of the outputs and with cross-entropy. Its figures "
               "are those of ",
               problem.options().loss == Loss::Sum ? "the sum." : "cross-entropy."));
  }
  return {.name = profile.name,
          .planner = std::string(planner),
          .signature = plan_signature(problem.forward()),
          .inputs = profile.inputs,
          .options = problem.options(),
          .budget_bytes = problem.budget_bytes(),
          .recomputation = std::move(chosen.recomputation),
          .peak_bytes = chosen.peak_bytes,
          .unplanned_peak_bytes = problem.unplanned_footprint().peak_bytes(),
          .cuda = problem.footprint(chosen.joint).replay(problem.budget_bytes()),
          .recompute_flops = profile.recompute_flops,
          .forward_flops = profile.flops.forward,
          .seconds = problem.step_seconds(chosen.joint),
          .unplanned_seconds = problem.step_seconds(problem.joint()),
          .upper_bound = profile.upper_bound,
          .uncounted_ops = profile.uncounted_ops,
          .assumptions = profile.assumptions,
          .modules = recomputed_modules(problem, chosen.joint),
          .allocated_bytes = chosen.allocated_bytes};
}

}  // namespace detail

METAFX_INLINE Candidate MinCut::solve(const PlanProblem& problem) {
  const bool by_kernel = detail::runs_kernel_by_kernel(problem.joint());
  Candidate best = by_kernel ? detail::KernelSearch(problem).solve() : problem.evaluate(Checkpoints{});
  if (best.fits && best.added_seconds == 0) return best;
  const detail::Chain chain(problem);
  const detail::RotorOffers rotor(chain);
  try {
    if (rotor.could_beat(problem, best)) {
      if (Candidate regions = rotor.best(problem); regions.is_better_than(best)) best = std::move(regions);
    }
    return detail::best_segments(problem, chain, best);
  } catch (const detail::CheckpointError&) {
    // A checkpoint refuses some programs, such as one that overwrites an input that a region has read.
    if (!by_kernel) throw;
    return best;
  }
}

METAFX_INLINE Candidate Rotor::solve(const PlanProblem& problem) {
  const detail::Chain chain(problem);
  return detail::RotorOffers(chain).best(problem);
}

METAFX_INLINE Candidate Chen::solve(const PlanProblem& problem) {
  return detail::best_segments(problem, detail::Chain(problem), problem.evaluate(Checkpoints{}));
}

}  // namespace metafx
