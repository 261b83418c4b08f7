#pragma once

#include <algorithm>
#include <concepts>
#include <metafx/support/arithmetic.hpp>

namespace metafx {

/// The largest batch from `least` to `most` for which `fits(batch)`, or `least - 1`. It takes for granted that all
/// smaller ones then fit, and asks about twice the logarithm of the answer times.
template <std::predicate<Int> Fits>
Int largest_batch(Fits&& fits, Int least = 1, Int most = Int{1} << 30U) {
  Int fitting = least - 1;
  Int too_large = most + 1;
  while (too_large - fitting > 1) {
    const Int doubled = std::clamp(2 * fitting, fitting + 1, most);
    const Int batch = too_large > most ? doubled : fitting + ((too_large - fitting) / 2);
    if (fits(batch)) {
      fitting = batch;
    } else {
      too_large = batch;
    }
  }
  return fitting;
}

}  // namespace metafx
