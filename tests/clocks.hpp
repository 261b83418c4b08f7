#pragma once

#include <metafx/meta/device.hpp>

namespace metafx::testing {

// Each mark is a second after the last.
template <Device Kind = Device::CPU>
struct TickingClock {
  using Mark = int;
  static constexpr Device device = Kind;

  Mark mark() { return ++ticks; }
  static double seconds_between(Mark first, Mark second) { return second - first; }
  void reset() { ticks = 0; }

  int ticks = 0;
};

}  // namespace metafx::testing
