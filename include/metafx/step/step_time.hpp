#pragma once

#include <initializer_list>
#include <metafx/ir/node_kind.hpp>

namespace metafx {

/// The modelled time of a step among others, in seconds. The first three are for one batch. On a GPU each has the time
/// in which it waits for the host and for other ranks.
struct StepTime {
  /// Forward and the loss, for one batch.
  double forward = 0;
  /// Backward for one batch, without what it runs again.
  double backward = 0;
  /// The kernels of forward that run again, for one batch.
  double recompute = 0;
  /// The update.
  double optimizer = 0;
  /// For all the batches of one update, and the update.
  double total = 0;
  /// The part of `total` in which a GPU waits for the host to issue its next kernel.
  double idle = 0;
  /// What the FLOPs of forward and backward would take at the data sheet's rates.
  double at_peak_rate = 0;
  /// The part of `total` in which no kernel runs because a collective has not ended.
  double communication = 0;
  /// The part in which the busiest rank of a pipeline waits for the other stages.
  double bubble = 0;

  /// Whether a quicker GPU would be of little use, as this one waits for a tenth of the time or more.
  [[nodiscard]] constexpr bool is_bound_by_host() const { return idle > 0.1 * total; }

  // Some `seconds` of one phase, in which the GPU waits so long for the host and for collectives.
  constexpr void add(Phase phase, double seconds, double for_host, double for_collectives) {
    switch (phase) {
      case Phase::Backward: backward += seconds; break;
      case Phase::Recompute: recompute += seconds; break;
      case Phase::Optimizer: optimizer += seconds; break;
      default: forward += seconds;
    }
    total += seconds;
    idle += for_host;
    communication += for_collectives;
  }

  constexpr void add(const StepTime& other, double times = 1) {
    for (const auto part :
         {&StepTime::forward, &StepTime::backward, &StepTime::recompute, &StepTime::optimizer, &StepTime::total,
          &StepTime::idle, &StepTime::at_peak_rate, &StepTime::communication, &StepTime::bubble})
      this->*part += times * other.*part;
  }
};

}  // namespace metafx
