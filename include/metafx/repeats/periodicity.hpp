#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <metafx/repeats/joint_zones.hpp>
#include <vector>

namespace metafx::detail {

// Checks that a step does the same with each of the three blocks of a shortened graph. It need not: autograd adds up
// the gradients of a tensor that all blocks read in one way for the first few, and in another for the rest.
class Periodicity {
 public:
  Periodicity(const AnyGraph& joint, const NodeSequence& kernels, const JointZones& zones, const Repeats& repeats)
      : joint_(&joint), kernels_(&kernels), zones_(&zones), repeats_(&repeats) {}

  [[nodiscard]] bool holds() const {
    const Annotations& facts = joint_->annotations();
    const auto of_hold = [&](const Hold& hold) {
      return Mention{
          zone_of(hold.value.node), {position_of(hold.value.node), position_of(hold.until)}, hold.value.index};
    };
    const auto of_save = [&](const Save& save) {
      return Mention{origin_zone(save.by), {position_of(save.value.node)}, save.value.index, save.by};
    };
    const auto of_gradient = [&](const Gradient& made) {
      return Mention{zone_of(made.of), {position_of(made.of), position_of(made.value.node)}, made.value.index};
    };
    const auto of_output = [&](Value output) { return Mention{Zone::After, {position_of(output.node)}}; };
    return zones_->are_equally_long() && kernels_repeat() && results_repeat() && items_repeat(facts.holds, of_hold) &&
           items_repeat(facts.saves, of_save) && items_repeat(facts.gradients, of_gradient) &&
           items_repeat(facts.model_outputs, of_output);
  }

 private:
  // What a kernel or an annotation of one zone refers to.
  struct Mention {
    Zone zone;
    std::vector<std::size_t> positions{};
    std::uint32_t index = 0;
    NodeId origin = NodeId::None;
  };

  static bool is_outer(Zone zone) { return zone == Zone::Before || zone == Zone::After; }
  [[nodiscard]] std::size_t position_of(NodeId node) const {
    return node == NodeId::None ? 0 : kernels_->position_of(node);
  }
  [[nodiscard]] Zone zone_of(NodeId node) const { return zones_->zone_of(position_of(node)); }
  [[nodiscard]] Zone origin_zone(NodeId origin) const {
    return origin == NodeId::None ? Zone::After : repeats_->zone_of(origin);
  }

  [[nodiscard]] Mention of_kernel(std::size_t position) const {
    Mention mention{.zone = zones_->zone_of(position), .origin = (*kernels_)[position].origin()};
    kernels_->gather_references(position, mention.positions);
    return mention;
  }

  // What lies outside the run cannot tell which of its blocks the middle one would mean.
  [[nodiscard]] bool avoids_middle(const Mention& mention) const {
    return origin_zone(mention.origin) != Zone::Middle &&
           std::ranges::none_of(mention.positions, [&](std::size_t to) { return zones_->zone_of(to) == Zone::Middle; });
  }

  // The blocks beside the run may have other kernels, as the first has if the model's input needs no gradient.
  [[nodiscard]] bool is_at(std::size_t position, std::size_t expected) const {
    const Zone zone = zones_->zone_of(expected);
    return is_outer(zone) ? zones_->zone_of(position) == zone : position == expected;
  }

  // The three refer either to the same thing outside the run, or each to its own.
  [[nodiscard]] bool correspond(const Mention& first, const Mention& middle, const Mention& last) const {
    const std::size_t step = is_outer(origin_zone(middle.origin)) ? 0 : repeats_->period();
    if (to_index(first.origin) + step != to_index(middle.origin) ||
        to_index(middle.origin) + step != to_index(last.origin))
      return false;
    for (std::size_t i = 0; i < middle.positions.size(); ++i) {
      const std::size_t to = middle.positions[i];
      const bool is_shared = is_outer(zones_->zone_of(to));
      const bool agree = is_shared ? first.positions[i] == to && last.positions[i] == to
                                   : is_at(first.positions[i], zones_->in_block_before(to)) &&
                                         is_at(last.positions[i], zones_->in_block_after(to));
      if (!agree) return false;
    }
    return first.index == middle.index && middle.index == last.index;
  }

  [[nodiscard]] bool kernels_repeat() const {
    for (std::size_t position = 0; position < kernels_->size(); ++position) {
      const Zone zone = zones_->zone_of(position);
      if (is_outer(zone) && !(*kernels_)[position].is<Output>() && !avoids_middle(of_kernel(position))) return false;
      if (zone != Zone::Middle) continue;
      const std::size_t before = zones_->in_block_before(position);
      const std::size_t after = zones_->in_block_after(position);
      if (!kernels_->are_alike(before, position) || !kernels_->are_alike(position, after) ||
          !correspond(of_kernel(before), of_kernel(position), of_kernel(after)))
        return false;
    }
    return true;
  }

  // They end with the gradients, and nothing else among them comes from the run.
  [[nodiscard]] bool results_repeat() const {
    const std::vector<Gradient>& gradients = joint_->annotations().gradients;
    const std::span<const Operand> results = joint_->results();
    const auto is_of_middle = [&](const Operand& result) {
      return result.value() && zone_of(result.value()->node) == Zone::Middle;
    };
    return std::ranges::equal(results.last(gradients.size()), gradients, {}, {},
                              [](const Gradient& made) { return Operand(made.value); }) &&
           std::ranges::none_of(results.first(results.size() - gradients.size()), is_of_middle);
  }

  [[nodiscard]] bool items_repeat(const auto& items, const auto& mention_of) const {
    std::array<std::vector<Mention>, 3> by_block;
    for (const auto& item : items) {
      Mention mention = mention_of(item);
      if (!is_outer(mention.zone)) {
        by_block[static_cast<std::size_t>(mention.zone) - 1].push_back(std::move(mention));
      } else if (!avoids_middle(mention)) {
        return false;
      }
    }
    const auto& [first, middle, last] = by_block;
    if (first.size() != middle.size() || middle.size() != last.size()) return false;
    for (std::size_t i = 0; i < middle.size(); ++i) {
      if (!correspond(first[i], middle[i], last[i])) return false;
    }
    return true;
  }

  const AnyGraph* joint_;
  const NodeSequence* kernels_;
  const JointZones* zones_;
  const Repeats* repeats_;
};

}  // namespace metafx::detail
