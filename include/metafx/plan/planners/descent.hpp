#pragma once

// Lowers the peak step by step. It raises a price of memory, and at each price makes the moves that pay: those that
// lower time + price * soft peak. The path does not depend on the budget, so what fits one budget fits any larger one.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <metafx/plan/largest_batch.hpp>
#include <metafx/plan/planners/families.hpp>
#include <metafx/plan/planners/moves.hpp>
#include <metafx/plan/planners/simulator.hpp>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

class Descent {
 public:
  struct State {
    Choice dropped{};
    Simulator::Memory memory{};
    double seconds = 0;
  };

  Descent(const Activations& activations, std::vector<ReplayCost> costs, const StepOptions& options,
          const AnyGraph& forward)
      : activations_(&activations),
        costs_(std::move(costs)),
        families_(activations, costs_),
        simulator_(activations, options, forward) {
    state_.dropped.resize(activations.size());
    settle(state_);
    lowest_ = state_;
    double all_seconds = 0;
    for (std::size_t number = 0; number < activations.size(); ++number) {
      if (!activations[number].is_replayable || costs_[number].seconds <= 0) continue;
      all_seconds += costs_[number].seconds;
      price_ = std::min(price_, costs_[number].seconds / static_cast<double>(activations[number].bytes));
    }
    last_price_ = all_seconds / (least_gain * std::max(state_.memory.soft_peak, 1.0));
  }

  // The first state on the path whose peak is at most `target`, or else the lowest; without the drops that it can
  // spare.
  State reach(Int target) {
    while (lowest_.memory.peak > std::max(target, simulator_.floor()) && advance()) {
    }
    return pruned(lowest_, std::max(target, lowest_.memory.peak));
  }

 private:
  struct Move {
    DropGroup group;
    bool drops;
    // Seconds per byte of the soft peak.
    double rate = 0;
  };

  static constexpr double price_step = 1.5;
  // As a share of the peak: for less, no time is spent.
  static constexpr double least_gain = 1e-4;

  // Tries one move, and returns false at the end of the path.
  bool advance() {
    while (pending_.empty()) {
      if (!(price_ <= last_price_ * price_step)) return false;
      find_moves();
    }
    const Move move = std::move(pending_.back());
    pending_.pop_back();
    if (pays(outcome_of(state_, move))) {
      apply(state_, move);
      if (state_.memory.peak < lowest_.memory.peak) lowest_ = state_;
    }
    return true;
  }

  // The best is the last. If none pays, the price jumps to where one would.
  void find_moves() {
    price_ *= price_step;
    double next_price = last_price_;
    for (const auto& [family, drops] : candidates()) {
      // The first part speaks for the others, each of which is tried again when its turn comes.
      std::vector<DropGroup> parts = families_.parts_of(family);
      if (const double best = drops ? best_rate(parts.front()) : 0; best > price_) {
        next_price = std::min(next_price, best);
        continue;
      }
      const State after = outcome_of(state_, {parts.front(), drops});
      const double gain = state_.memory.soft_peak - after.memory.soft_peak;
      const double rate = drops && gain > 0 ? (after.seconds - state_.seconds) / gain : 0;
      if (rate > 0) next_price = std::min(next_price, rate);
      if (!pays(after)) continue;
      for (DropGroup& part : parts | std::views::reverse) pending_.push_back({std::move(part), drops, rate});
    }
    std::ranges::stable_sort(pending_, std::greater(), &Move::rate);
    if (pending_.empty()) price_ = std::max(price_, next_price / price_step);
  }

  // Each with whether it is to be dropped, or kept again.
  std::vector<std::pair<Family, bool>> candidates() {
    simulator_.run(state_.dropped);
    is_held_.clear();
    for (std::size_t number = 0; number < activations_->size(); ++number) {
      is_held_.push_back(simulator_.order().is_needed(number) && state_.dropped[number] == 0 ? 1 : 0);
    }
    const MoveFinder finder(*activations_, costs_, simulator_.order());
    std::vector<DropGroup> groups = finder.groups_of_cut(price_);
    for (std::size_t number = 0; number < activations_->size(); ++number) {
      for (DropGroup& group : finder.groups_around(number)) groups.push_back(std::move(group));
    }
    std::ranges::sort(groups);
    groups.erase(std::ranges::unique(groups).begin(), groups.end());
    std::vector<std::pair<Family, bool>> moves;
    for (Family& family : families_.of(each_dropped(state_), is_held_)) moves.emplace_back(std::move(family), false);
    for (Family& family : families_.of(std::move(groups), is_held_)) moves.emplace_back(std::move(family), true);
    return moves;
  }

  static std::vector<DropGroup> each_dropped(const State& state) {
    std::vector<DropGroup> groups;
    for (std::size_t number = 0; number < state.dropped.size(); ++number) {
      if (state.dropped[number] != 0) groups.push_back({number});
    }
    return groups;
  }

  // A bound that spares simulating most moves.
  [[nodiscard]] double best_rate(const DropGroup& group) const {
    double seconds = 0;
    double bytes = 0;
    NodeId maker = NodeId::None;
    for (const std::size_t number : group) {
      const Activation& dropped = (*activations_)[number];
      const auto is_dropped = [&](std::size_t sibling) { return state_.dropped[sibling] != 0; };
      const bool is_shared = std::exchange(maker, dropped.value.node) == dropped.value.node ||
                             std::ranges::any_of(dropped.siblings, is_dropped);
      if (!is_shared) seconds += costs_[number].seconds;
      if (is_held_[number] != 0) bytes += static_cast<double>(dropped.bytes);
    }
    return seconds / std::max(bytes, 1.0);
  }

  [[nodiscard]] bool pays(const State& after) const {
    const double change =
        after.seconds - state_.seconds + (price_ * (after.memory.soft_peak - state_.memory.soft_peak));
    return change < -1e-9 * (state_.seconds + price_);
  }

  // Its `dropped` is empty.
  State outcome_of(State& state, const Move& move) {
    undo_.clear();
    for (const std::size_t number : move.group)
      undo_.push_back(std::exchange(state.dropped[number], move.drops ? 1 : 0));
    const State after{{}, simulator_.run(state.dropped), replayed_seconds()};
    for (std::size_t i = 0; i < undo_.size(); ++i) state.dropped[move.group[i]] = undo_[i];
    return after;
  }

  void apply(State& state, const Move& move) {
    for (const std::size_t number : move.group) state.dropped[number] = move.drops ? 1 : 0;
    settle(state);
  }

  // What nothing needs counts as kept, so that a later move finds it so.
  void settle(State& state) {
    state.memory = simulator_.run(state.dropped);
    state.seconds = replayed_seconds();
    for (std::size_t number = 0; number < state.dropped.size(); ++number) {
      state.dropped[number] = simulator_.order().remade_by(number) != nowhere ? 1 : 0;
    }
  }

  [[nodiscard]] double replayed_seconds() const {
    double seconds = 0;
    for (const auto& replay : simulator_.order().replays()) seconds += costs_[replay.activation].seconds;
    return seconds;
  }

  // The last move mostly overshoots. The room that it leaves goes to keeping what saves the most time for its bytes.
  State pruned(State state, Int target) {
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      std::vector<Move> moves;
      for (const Family& family : families_.of(each_dropped(state), state.dropped)) {
        Move move{{}, false};
        for (const DropGroup& member : family) move.group.push_back(member.front());
        const State after = outcome_of(state, {family.back(), false});
        move.rate = (state.seconds - after.seconds) / static_cast<double>((*activations_)[move.group.back()].bytes);
        if (after.memory.peak <= target && move.rate > 0) moves.push_back(std::move(move));
      }
      std::ranges::stable_sort(moves, std::greater(), &Move::rate);
      for (const Move& move : moves) has_changed = keep_latest(state, move.group, target) || has_changed;
    }
    return state;
  }

  // Keeps as many of `family` as there is room for. The latest are held for the shortest time. Returns whether any is.
  bool keep_latest(State& state, const DropGroup& family, Int target) {
    const auto keeping = [&](Int count) { return Move{{family.end() - count, family.end()}, false}; };
    const auto gains = [&](Int count) {
      const State after = outcome_of(state, keeping(count));
      return after.memory.peak <= target && after.seconds < state.seconds;
    };
    const Int count = largest_batch(gains, 1, std::ssize(family));
    if (count > 0) apply(state, keeping(count));
    return count > 0;
  }

  const Activations* activations_;
  std::vector<ReplayCost> costs_;
  Families families_;
  Simulator simulator_;
  State state_;
  State lowest_;
  double price_ = std::numeric_limits<double>::infinity();
  double last_price_ = 0;
  std::vector<Move> pending_;
  // Whether each activation is kept for backward, as of the last search for moves.
  std::vector<char> is_held_;
  std::vector<char> undo_;
};

}  // namespace metafx::detail
