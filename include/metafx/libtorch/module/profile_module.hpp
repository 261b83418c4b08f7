#pragma once

#include <metafx/libtorch/module/plan.hpp>
#include <metafx/step/summarize.hpp>
#include <utility>

namespace metafx {

/// Profiles one step of a `GraphModule`, with its regions or its plan, for `args` or else the inputs that its graph
/// has.
template <class Ops, class... Args>
Profile profile(GraphModule<Ops> module, const StepOptions& options, const Args&... args) {
  module.propagate_shapes(args...);
  if (!module.plan() || options.inference) return summarize(capture_step(std::move(module.graph()), options));
  Plan plan = *module.plan();
  detail::check_plan_kernels(plan.options, options.device.kind, options.autocast);
  plan.options = options;
  return summarize(capture_step(std::move(module.graph()), plan));
}

/// Profiles a training step of a `GraphModule`: the one that its plan is for, if it has one.
template <class Ops, class... Args>
  requires detail::NoneIs<StepOptions, Args...>
Profile profile(const GraphModule<Ops>& module, const Args&... args) {
  return profile(module, module.plan() ? module.plan()->options : StepOptions{}, args...);
}

}  // namespace metafx
