#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/module/plan.hpp>
#endif

#include <metafx/plan/rematerialize.hpp>
#include <metafx/support/compiled.hpp>
#include <utility>
#include <variant>

namespace metafx::detail {

METAFX_INLINE AnyStep record_planned_step(AnyGraph forward, const OpTable& table, const Plan& plan) {
  AnyStep step = record_graph_step(planned_forward(std::move(forward), plan), table, plan.options);
  if (const auto* dropped = std::get_if<DroppedResults>(&plan.recomputation))
    step.joint = rematerialize(step.forward, Activations(step.joint), *dropped);
  return step;
}

}  // namespace metafx::detail
