#pragma once

#include <metafx/support/arithmetic.hpp>

namespace metafx {

/// ZeRO's division of a model's state among data-parallel ranks.
struct Sharding {
  /// 1 divides the optimizer's state, 2 also the gradients, and 3 also the parameters. 0 divides nothing.
  int stage = 0;
  Int ranks = 1;

  friend constexpr bool operator==(const Sharding&, const Sharding&) = default;
};

}  // namespace metafx
