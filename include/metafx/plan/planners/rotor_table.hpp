#pragma once

// The dynamic programme of Rotor (Beaumont, Eyraud-Dubois, Herrmann, Joly and Shilova, 2019), on whole units of memory.

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <metafx/plan/planners/chain.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

class RotorTable {
 public:
  static constexpr float impossible = std::numeric_limits<float>::infinity();

  RotorTable(std::vector<ChainStage> stages, Int most_memory)
      : stages_(std::move(stages)), width_(to_index(most_memory) + 1) {
    const std::size_t count = stages_.size();
    seconds_.assign(count * (count + 1) / 2 * (width_ + lanes), impossible);
    for (std::size_t last = 0; last < count; ++last) {
      for (std::size_t first = last + 1; first-- > 0;) fill(first, last);
    }
  }

  // The least time that must be spent again to run the chain in `memory`.
  [[nodiscard]] double seconds(Int memory) const { return row(0, stages_.size() - 1)[to_index(memory)]; }

  // The regions that take that time, each before those inside it.
  [[nodiscard]] std::vector<StageRange> regions(Int memory) const {
    std::vector<StageRange> found;
    std::vector<Interval> pending{{0, stages_.size() - 1, memory}};
    while (!pending.empty()) {
      const auto [first, last, room] = pending.back();
      pending.pop_back();
      if (first == last) continue;
      const Opening chosen = best_opening(first, last, room);
      pending.push_back({chosen.rest, last, room - chosen.held});
      if (!chosen.is_region) continue;
      found.push_back({first, chosen.rest - 1});
      pending.push_back({first, chosen.rest - 1, room});
    }
    return found;
  }

 private:
  // Rows are worked on in pieces of this length, which a compiler turns into vector instructions, and may be overrun by
  // one.
  static constexpr std::size_t lanes = 8;

  struct Interval {
    std::size_t first;
    std::size_t last;
    Int room;
  };

  // How to begin an interval: keep its first stage, or make a region of the stages before `rest`.
  struct Opening {
    std::size_t rest = 0;
    bool is_region = false;
    // What stays while the rest runs, and the memory that the beginning needs.
    Int held = 0;
    Int least = 0;
    float seconds = 0;
  };

  [[nodiscard]] std::size_t start_of(std::size_t first, std::size_t last) const {
    return ((last * (last + 1) / 2) + first) * (width_ + lanes);
  }
  [[nodiscard]] std::span<const float> row(std::size_t first, std::size_t last) const {
    return std::span(seconds_).subspan(start_of(first, last), width_);
  }

  [[nodiscard]] Int least_to_keep(std::size_t first, std::size_t last) const {
    return std::max(stages_[last].waiting + stages_[first].forward, stages_[first].backward);
  }

  template <class Visit>
  void for_each_opening(std::size_t first, std::size_t last, const Visit& visit) const {
    visit(Opening{first + 1, false, stages_[first].kept, std::max(least_to_keep(first, last), stages_[first].kept), 0});
    Opening opening{.is_region = true};
    for (std::size_t stage = first; stage < last; ++stage) {
      opening.least = std::max(
          {opening.least, stages_[last].waiting + opening.held + stages_[stage].forward, stages_[stage].output});
      opening.rest = stage + 1;
      opening.held = stages_[stage].output;
      opening.seconds += static_cast<float>(stages_[stage].seconds);
      visit(opening);
    }
  }

  [[nodiscard]] float seconds_by(const Opening& opening, std::size_t first, std::size_t last, Int room) const {
    const float rest = row(opening.rest, last)[to_index(room - opening.held)];
    return opening.is_region ? opening.seconds + rest + row(first, opening.rest - 1)[to_index(room)] : rest;
  }

  [[nodiscard]] Opening best_opening(std::size_t first, std::size_t last, Int room) const {
    const float best = row(first, last)[to_index(room)];
    Opening chosen{};
    for_each_opening(first, last, [&](const Opening& opening) {
      if (chosen.rest == 0 && room >= opening.least && seconds_by(opening, first, last, room) == best) chosen = opening;
    });
    return chosen;
  }

  void fill(std::size_t first, std::size_t last) {
    const std::span<float> best = std::span(seconds_).subspan(start_of(first, last), width_);
    if (first == last) {
      std::ranges::fill(best.subspan(std::min(to_index(least_to_keep(first, last)), width_)), 0);
      return;
    }
    for_each_opening(first, last, [&](const Opening& opening) {
      // More memory is never slower, so nothing improves once nothing runs again.
      const auto end =
          to_index(std::ranges::partition_point(best, [](float seconds) { return seconds > 0; }) - best.begin());
      const float* const rest = row(opening.rest, last).data();
      const float* const inside = row(first, opening.rest - 1).data();
      for (auto room = to_index(opening.least); room < end; room += lanes) {
        std::array<float, lanes> seconds{};
        std::copy_n(rest + (room - to_index(opening.held)), lanes, seconds.begin());
        if (opening.is_region) {
          for (std::size_t lane = 0; lane < lanes; ++lane)
            seconds[lane] = opening.seconds + seconds[lane] + inside[room + lane];
        }
        float* const known = best.data() + room;
        for (std::size_t lane = 0; lane < lanes; ++lane)
          known[lane] = seconds[lane] < known[lane] ? seconds[lane] : known[lane];
      }
    });
  }

  std::vector<ChainStage> stages_;
  std::size_t width_;
  std::vector<float> seconds_;
};

}  // namespace metafx::detail
