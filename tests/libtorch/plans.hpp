#pragma once

#include <cstddef>
#include <functional>
#include <metafx/libtorch/module/plan.hpp>
#include <metafx/plan/activations.hpp>

namespace metafx::testing {

// Drops each result that can be dropped if `coin` says so, whatever that does to the peak.
inline Plan dropping(const GraphModule<>& module, const std::function<bool()>& coin, const StepOptions& options = {}) {
  Plan plan = make_plan(module, INT64_MAX, options);
  const Step step = capture_step(module.graph(), options);
  const detail::Activations activations(step.joint);
  DroppedResults dropped;
  for (std::size_t number = 0; const KernelResult& name : activations.names(step.forward)) {
    if (activations[number++].is_replayable && coin()) dropped.results.push_back(name);
  }
  plan.recomputation = dropped;
  return plan;
}

}  // namespace metafx::testing
