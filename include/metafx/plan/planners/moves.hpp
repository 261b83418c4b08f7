#pragma once

// The changes to a choice of dropped activations that are worth trying at one price of memory.

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/plan/planners/flow_network.hpp>
#include <metafx/plan/replay_order.hpp>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// What it takes to make one activation again from its inputs.
struct ReplayCost {
  double seconds = 0;
  bool has_product = false;
};

// Activations to drop together, in ascending order.
using DropGroup = std::vector<std::size_t>;

class MoveFinder {
 public:
  // `order` is arranged for the present choice.
  MoveFinder(const Activations& activations, std::span<const ReplayCost> costs, const ReplayOrder& order)
      : activations_(&activations), costs_(costs), order_(&order) {}

  // The cut finds what pays only together, as the readers of one input do. `price` is in seconds per byte.
  [[nodiscard]] std::vector<DropGroup> groups_of_cut(double price) const {
    const std::vector<char> is_replayed = minimum_cut(price);
    std::vector<std::size_t> leaders(activations_->size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader_of = [&](std::size_t number) {
      while (leaders[number] != number) number = leaders[number] = leaders[leaders[number]];
      return number;
    };
    const auto is_new = [&](std::size_t number) { return is_replayed[number] != 0 && !is_dropped(number); };
    for (std::size_t number = 0; number < leaders.size(); ++number) {
      for (const std::size_t input : (*activations_)[number].inputs) {
        if (is_new(number) && !order_->is_needed(input)) leaders[leader_of(input)] = leader_of(number);
      }
    }
    std::map<std::size_t, DropGroup> by_leader;
    for (std::size_t number = 0; number < leaders.size(); ++number) {
      if (is_new(number)) by_leader[leader_of(number)].push_back(number);
    }
    std::vector<DropGroup> groups;
    groups.reserve(by_leader.size());
    for (auto& [leader, group] : by_leader) groups.push_back(std::move(group));
    return groups;
  }

  // A kept activation alone, with what leads to it through cheap kernels, and with all that leads to it. The cut
  // cannot find all of these, as it does not know how long anything lives.
  [[nodiscard]] std::vector<DropGroup> groups_around(std::size_t number) const {
    if (!order_->is_needed(number) || is_dropped(number) || !(*activations_)[number].is_replayable) return {};
    std::vector<DropGroup> groups{{number}, with_ancestors(number, false), with_ancestors(number, true)};
    DropGroup family = groups[1];
    for (const std::size_t sibling : (*activations_)[number].siblings) {
      if ((*activations_)[sibling].is_replayable) family.push_back(sibling);
    }
    std::ranges::sort(family);
    groups.push_back(std::move(family));
    return groups;
  }

 private:
  static constexpr std::size_t most_ancestors = 48;

  [[nodiscard]] bool is_dropped(std::size_t number) const { return order_->remade_by(number) != nowhere; }

  [[nodiscard]] DropGroup with_ancestors(std::size_t number, bool through_products) const {
    DropGroup group{number};
    for (std::size_t i = 0; i < group.size() && group.size() < most_ancestors; ++i) {
      for (const std::size_t input : (*activations_)[group[i]].inputs) {
        const bool may_join = (*activations_)[input].is_replayable && (through_products || !costs_[input].has_product);
        if (may_join && !order_->is_needed(input) && std::ranges::find(group, input) == group.end())
          group.push_back(input);
      }
    }
    std::ranges::sort(group);
    return group;
  }

  // Each activation has two vertices: it is needed, and it is replayed. One that is needed and not replayed cuts an
  // edge of its bytes, and one that is replayed cuts an edge of its time and needs its inputs.
  [[nodiscard]] std::vector<char> minimum_cut(double price) const {
    const std::size_t count = activations_->size();
    const std::size_t source = 2 * count;
    const std::size_t sink = source + 1;
    FlowNetwork network(sink + 1);
    for (std::size_t number = 0; number < count; ++number) {
      const Activation& activation = (*activations_)[number];
      const std::size_t needed = count + number;
      if (activation.is_saved()) network.connect(source, needed, FlowNetwork::unlimited);
      network.connect(needed, activation.is_replayable ? number : sink, activation.bytes);
      if (!activation.is_replayable) continue;
      const double in_bytes = is_dropped(number) ? 0 : std::min(costs_[number].seconds / price, 0x1p62);
      network.connect(number, sink, static_cast<Int>(in_bytes));
      for (const std::size_t input : activation.inputs) network.connect(number, count + input, FlowNetwork::unlimited);
    }
    return network.cut(source, sink);
  }

  const Activations* activations_;
  std::span<const ReplayCost> costs_;
  const ReplayOrder* order_;
};

}  // namespace metafx::detail
