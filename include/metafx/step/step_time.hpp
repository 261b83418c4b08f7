#pragma once

#include <metafx/ir/node_kind.hpp>
#include <metafx/step/step_options.hpp>

namespace metafx {

/// The roofline time of a step, in seconds. The first three are for one batch.
struct StepTime {
  double forward = 0;
  double backward = 0;
  double recompute = 0;
  double optimizer = 0;
  /// For all the batches of one update, and the update.
  double total = 0;
};

namespace detail {

// `seconds` are those of the whole kernel. Under ZeRO a rank updates only its share of each tensor.
constexpr void add_kernel_time(StepTime& time, Phase phase, double seconds, const StepOptions& options) {
  switch (phase) {
    case Phase::Forward:
    case Phase::Loss: time.forward += seconds; break;
    case Phase::Backward: time.backward += seconds; break;
    case Phase::Recompute: time.recompute += seconds; break;
    case Phase::Optimizer:
      time.optimizer += seconds / static_cast<double>(options.zero.stage > 0 ? options.zero.ranks : 1);
      break;
  }
  time.total =
      (static_cast<double>(options.accumulation) * (time.forward + time.backward + time.recompute)) + time.optimizer;
}

}  // namespace detail

}  // namespace metafx
