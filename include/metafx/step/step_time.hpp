#pragma once

namespace metafx {

/// The modelled time of a step among others, in seconds. The first three are for one batch. On a GPU each has the time
/// in which it waits for the host.
struct StepTime {
  double forward = 0;
  double backward = 0;
  double recompute = 0;
  double optimizer = 0;
  /// For all the batches of one update, and the update.
  double total = 0;
  /// The part of `total` in which a GPU waits for the host to issue its next kernel.
  double idle = 0;
  /// What the FLOPs of forward and backward would take at the data sheet's rates.
  double at_peak_rate = 0;

  /// Whether a quicker GPU would be of little use, as this one waits for a tenth of the time or more.
  [[nodiscard]] constexpr bool is_bound_by_host() const { return idle > 0.1 * total; }
};

}  // namespace metafx
