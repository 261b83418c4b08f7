#pragma once

// A deep model has each activation once in every block. A planner that tried them one by one would take time with the
// square of the depth, so it tries what is alike together.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/plan/moves.hpp>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class Families {
 public:
  Families(const Activations& activations, std::span<const ReplayCost> costs)
      : most_parts_(std::max(least_parts, affordable_work / std::max<std::size_t>(activations.size(), 1))) {
    std::vector<std::uint64_t> own;
    own.reserve(activations.size());
    for (std::size_t number = 0; number < activations.size(); ++number)
      own.push_back(hash_of(activations.joint(), activations[number], costs[number]));
    kinds_ = own;
    for (std::size_t number = 0; number < activations.size(); ++number) {
      for (const std::size_t input : activations[number].inputs) kinds_[number] = hash_word(kinds_[number], own[input]);
    }
  }

  // Each family of alike `groups` in a few parts that take turns, so that a part spans the whole depth. `states` tells
  // activations apart further.
  [[nodiscard]] std::vector<DropGroup> in_parts(const std::vector<DropGroup>& groups,
                                                std::span<const char> states) const {
    return joined(groups, states, [&](std::size_t /*members*/) { return most_parts_; });
  }

  // Each family whole, unless it has no more members than it would have parts.
  [[nodiscard]] std::vector<DropGroup> whole(const std::vector<DropGroup>& groups, std::span<const char> states) const {
    return joined(groups, states, [&](std::size_t members) { return members > most_parts_ ? 1 : members; });
  }

 private:
  // With fewer, no tensor that passes from block to block could be kept for every few of them.
  static constexpr std::size_t least_parts = 3;
  // Activations times parts: a model of a dozen blocks has each tried alone.
  static constexpr std::size_t affordable_work = 5000;

  static std::uint64_t hash_of(const AnyGraph& joint, const Activation& activation, const ReplayCost& cost) {
    const AnyNode maker = joint.node(activation.value.node);
    std::uint64_t hash = hash_word(maker.op().hash(), static_cast<std::uint64_t>(activation.bytes));
    hash = hash_word(hash_word(hash, std::bit_cast<std::uint64_t>(cost.seconds)), activation.value.index);
    for (const char letter : maker.module()) {
      if (!is_digit(letter)) hash = hash_mix(hash, static_cast<unsigned char>(letter));
    }
    return hash;
  }

  [[nodiscard]] std::vector<DropGroup> joined(const std::vector<DropGroup>& groups, std::span<const char> states,
                                              const auto& parts_for) const {
    struct Family {
      std::size_t members = 0;
      std::size_t seen = 0;
      // Positions in the result.
      std::vector<std::size_t> parts{};
    };
    std::unordered_map<std::uint64_t, Family> families;
    std::vector<Family*> family_of;
    family_of.reserve(groups.size());
    for (const DropGroup& group : groups) {
      std::uint64_t key = hash_seed;
      for (const std::size_t number : group)
        key = hash_word(hash_word(key, kinds_[number]), static_cast<unsigned char>(states[number]));
      ++family_of.emplace_back(&families[key])->members;
    }
    std::vector<DropGroup> result;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      Family& family = *family_of[i];
      const std::size_t part = family.seen++ % parts_for(family.members);
      if (part == family.parts.size()) {
        family.parts.push_back(result.size());
        result.emplace_back();
      }
      DropGroup& sum = result[family.parts[part]];
      sum.insert(sum.end(), groups[i].begin(), groups[i].end());
    }
    for (DropGroup& group : result) {
      std::ranges::sort(group);
      group.erase(std::ranges::unique(group).begin(), group.end());
    }
    return result;
  }

  std::size_t most_parts_;
  // By activation.
  std::vector<std::uint64_t> kinds_;
};

}  // namespace metafx::detail
