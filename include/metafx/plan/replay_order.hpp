#pragma once

// Which activations are made again, and when: each once, just before backward first needs it.

#include <algorithm>
#include <cstddef>
#include <metafx/plan/activations.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

class ReplayOrder {
 public:
  struct Replay {
    std::size_t activation;
    // The position of the backward kernel before which it runs.
    std::size_t before;
  };

  explicit ReplayOrder(const Activations& activations)
      : activations_(&activations), remade_by_(activations.size(), nowhere), last_replay_(activations.size(), nowhere) {
    for (std::size_t number = 0; number < activations.size(); ++number) {
      if (activations[number].is_saved()) saved_.push_back(number);
    }
    std::ranges::stable_sort(saved_, {}, [&](std::size_t number) { return activations[number].first_backward_read; });
  }

  // A planner calls this thousands of times, so it allocates nothing and visits only what is dropped.
  void arrange(const Choice& dropped) {
    for (const std::size_t number : touched_) remade_by_[number] = last_replay_[number] = nowhere;
    touched_.clear();
    replays_.clear();
    for (const std::size_t number : saved_) {
      if (is_missing(dropped, number)) remake(dropped, number);
    }
  }

  [[nodiscard]] std::span<const Replay> replays() const { return replays_; }
  // The activations that some replay makes or reads.
  [[nodiscard]] std::span<const std::size_t> touched() const { return touched_; }
  // The replay that makes an activation, and the last that makes or reads it; or `nowhere`.
  [[nodiscard]] std::size_t remade_by(std::size_t number) const { return remade_by_[number]; }
  [[nodiscard]] std::size_t last_replay(std::size_t number) const { return last_replay_[number]; }

  [[nodiscard]] bool is_needed(std::size_t number) const {
    return (*activations_)[number].is_saved() || last_replay_[number] != nowhere;
  }

 private:
  [[nodiscard]] bool is_missing(const Choice& dropped, std::size_t number) const {
    return dropped[number] != 0 && remade_by_[number] == nowhere;
  }

  void remake(const Choice& dropped, std::size_t wanted) {
    const std::size_t before = (*activations_)[wanted].first_backward_read;
    for (pending_.assign(1, {wanted, 0}); !pending_.empty();) {
      const std::size_t number = pending_.back().first;
      const Activation& made = (*activations_)[number];
      if (std::size_t& next = pending_.back().second; next < made.inputs.size()) {
        if (const std::size_t input = made.inputs[next++]; is_missing(dropped, input)) pending_.emplace_back(input, 0);
        continue;
      }
      pending_.pop_back();
      for (const std::size_t input : made.inputs) touch(input);
      remade_by_[number] = touch(number);
      for (const std::size_t sibling : made.siblings) {
        const bool is_whole = (*activations_)[sibling].kernels.size() == 1;
        if (is_whole && is_missing(dropped, sibling)) remade_by_[sibling] = touch(sibling);
      }
      replays_.push_back({number, before});
    }
  }

  std::size_t touch(std::size_t number) {
    if (last_replay_[number] == nowhere) touched_.push_back(number);
    return last_replay_[number] = replays_.size();
  }

  const Activations* activations_;
  // In the order in which backward reads them.
  std::vector<std::size_t> saved_;
  std::vector<std::size_t> remade_by_;
  std::vector<std::size_t> last_replay_;
  std::vector<std::size_t> touched_;
  std::vector<Replay> replays_;
  // Each activation that waits for its inputs, and the next of them to look at.
  std::vector<std::pair<std::size_t, std::size_t>> pending_;
};

}  // namespace metafx::detail
