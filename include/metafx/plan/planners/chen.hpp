#pragma once

// The search of the planner `Chen`.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <metafx/plan/planners/chain.hpp>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

struct Segments {
  std::vector<StageRange> closed{};
  // The geometric mean of what lies between the segments and of what the largest keeps.
  double balance = 0;
  double seconds = 0;
};

// A segment is closed once it keeps more than `limit`, where the chain is narrow. What is left open is not
// checkpointed.
inline Segments greedy_segments(std::span<const ChainStage> stages, double limit) {
  Segments segments;
  double between = 0;
  double largest = 0;
  double kept = 0;
  double seconds = 0;
  std::size_t first = 0;
  for (std::size_t stage = 0; stage + 2 < stages.size(); ++stage) {
    kept += static_cast<double>(stages[stage].kept);
    seconds += stages[stage].seconds;
    largest = std::max(largest, kept);
    const Int output = stages[stage].output;
    if (kept <= limit || output > stages[stage + 1].output || (stage > 0 && output > stages[stage - 1].output))
      continue;
    segments.closed.push_back({std::exchange(first, stage + 1), stage});
    segments.seconds += std::exchange(seconds, 0);
    between += static_cast<double>(output);
    kept = 0;
  }
  segments.balance = std::sqrt(between * largest);
  return segments;
}

// The best of `incumbent` and of the segments for six limits around the balance.
inline Candidate best_segments(const PlanProblem& problem, const Chain& chain, Candidate incumbent) {
  constexpr int limits = 6;
  const double lowest = greedy_segments(chain.stages(), 0).balance / std::numbers::sqrt2;
  std::vector<Segments> offers;
  offers.reserve(limits);
  for (int i = 0; i < limits; ++i)
    offers.push_back(greedy_segments(chain.stages(), lowest * (1 + (i / (limits - 1.0)))));
  std::ranges::stable_sort(offers, {}, &Segments::seconds);
  const auto repeats = std::ranges::unique(offers, {}, &Segments::closed);
  offers.erase(repeats.begin(), repeats.end());
  for (const Segments& offer : offers) {
    if (incumbent.fits && offer.seconds >= incumbent.added_seconds) break;
    const Int to_beat = incumbent.fits ? problem.budget_bytes() : incumbent.allocated_bytes;
    if (!chain.could_stay_within(chain.peak_with(offer.closed), to_beat)) continue;
    Candidate tried = problem.evaluate(chain.checkpoints_for(offer.closed));
    if (tried.is_better_than(incumbent)) incumbent = std::move(tried);
  }
  return incumbent;
}

}  // namespace metafx::detail
