#pragma once

#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/plan/make_plan.hpp>
#include <utility>

namespace metafx {

namespace detail {

AnyStep record_planned_step(AnyGraph forward, const OpTable& table, const Plan& plan);

}  // namespace detail

/// The problem of fitting one step of a forward graph into `budget_bytes`. `times` may be measured `KernelTimes`.
template <class Ops>
PlanProblem plan_problem(const Graph<Ops>& forward, Int budget_bytes, const StepOptions& options = {},
                         KernelTimeModel times = {}) {
  const auto capture = [](const AnyGraph& graph, const StepOptions& step) {
    return detail::record_kernels(graph, OpTable::of<Ops>(), step);
  };
  return {forward, options, budget_bytes, capture, std::move(times)};
}

/// Plans what one step of a forward graph is to recompute, so as to need at most `budget_bytes`.
template <class Ops, Planner P = MinCut>
Plan make_plan(const Graph<Ops>& forward, Int budget_bytes, const StepOptions& options = {}, const P& planner = {}) {
  return make_plan(plan_problem(forward, budget_bytes, options), planner);
}

/// The same for a module, with the inputs that its graph has: `gm.apply_plan(make_plan(gm, parse_bytes("8GB")))`.
template <class Ops, Planner P = MinCut>
Plan make_plan(GraphModule<Ops> module, Int budget_bytes, const StepOptions& options = {}, const P& planner = {}) {
  module.propagate_shapes();
  Plan plan = make_plan(module.graph(), budget_bytes, options, planner);
  plan.name = module.name();
  return plan;
}

/// The step of a forward graph under `plan`, to be analysed like any other. A plan for another graph is refused.
template <class Ops>
Step<Ops> capture_step(Graph<Ops> forward, const Plan& plan) {
  return detail::record_planned_step(std::move(forward), OpTable::of<Ops>(), plan).template typed<Ops>();
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/module/plan.ipp>
#endif
