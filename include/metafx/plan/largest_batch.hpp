#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <vector>

namespace metafx {

namespace detail {

// `guess` may propose a batch to ask about next.
Int largest_fitting(const auto& fits, const auto& guess, Int least, Int most) {
  Int fitting = least - 1;
  Int too_large = most + 1;
  while (too_large - fitting > 1) {
    const Int blind = too_large > most ? 2 * fitting : fitting + ((too_large - fitting) / 2);
    const Int batch = std::clamp(guess().value_or(blind), fitting + 1, too_large - 1);
    if (fits(batch)) {
      fitting = batch;
    } else {
      too_large = batch;
    }
  }
  return fitting;
}

inline constexpr Int most_batch = Int{1} << 30U;

}  // namespace detail

/// The largest batch from `least` to `most` for which `fits(batch)`, or `least - 1`. It takes for granted that all
/// smaller ones then fit, and asks about twice the logarithm of the answer times.
template <std::predicate<Int> Fits>
Int largest_batch(Fits&& fits, Int least = 1, Int most = detail::most_batch) {
  return detail::largest_fitting([&](Int batch) { return fits(batch); }, [] { return std::optional<Int>(); }, least,
                                 most);
}

/// The same for a batch whose `need(batch)` in bytes is within `budget_bytes`. The need is nothing for one that cannot
/// be run. Where it grows in proportion, this asks about four times.
template <std::invocable<Int> Need>
Int largest_batch_within(Int budget_bytes, Need&& need, Int least = 1, Int most = detail::most_batch) {
  struct Point {
    double batch;
    double spare_bytes;
  };
  constexpr std::size_t most_guesses = 8;
  std::vector<Point> known;
  const auto fits = [&](Int batch) {
    const std::optional<Int> bytes = need(batch);
    known.push_back({static_cast<double>(batch), bytes ? static_cast<double>(budget_bytes - *bytes) : NAN});
    return bytes && *bytes <= budget_bytes;
  };
  const auto on_the_line = [&]() -> std::optional<Int> {
    if (known.size() < 2 || known.size() > most_guesses) return std::nullopt;
    const Point& latest = known.back();
    const Point& earlier = known[known.size() - 2];
    const double bytes_a_sample = (earlier.spare_bytes - latest.spare_bytes) / (latest.batch - earlier.batch);
    if (!(bytes_a_sample > 0)) return std::nullopt;
    return static_cast<Int>(std::clamp(latest.batch + (latest.spare_bytes / bytes_a_sample), 0.0, 64 * latest.batch));
  };
  return detail::largest_fitting(fits, on_the_line, least, most);
}

}  // namespace metafx
