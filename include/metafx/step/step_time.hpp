#pragma once

#include <metafx/ir/node_kind.hpp>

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

// `batches` is the number of them in one update.
constexpr void add_kernel_time(StepTime& time, Phase phase, double seconds, Int batches) {
  switch (phase) {
    case Phase::Forward:
    case Phase::Loss: time.forward += seconds; break;
    case Phase::Backward: time.backward += seconds; break;
    case Phase::Recompute: time.recompute += seconds; break;
    case Phase::Optimizer: time.optimizer += seconds; break;
  }
  time.total = (static_cast<double>(batches) * (time.forward + time.backward + time.recompute)) + time.optimizer;
}

}  // namespace detail

}  // namespace metafx
