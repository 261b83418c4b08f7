#pragma once

// A deep model has each activation once in every block. A planner that tried them one by one would take time with the
// square of the depth, so it tries what is alike together.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/plan/planners/moves.hpp>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

using Family = std::vector<DropGroup>;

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

  // Groups that are alike: `states` tells activations apart further. A family that can be afforded is given one by one.
  [[nodiscard]] std::vector<Family> of(std::vector<DropGroup> groups, std::span<const char> states) const {
    struct Known {
      std::size_t members = 0;
      std::size_t position = nowhere;
    };
    std::unordered_map<std::uint64_t, Known> by_key;
    std::vector<Known*> known;
    known.reserve(groups.size());
    for (const DropGroup& group : groups) ++known.emplace_back(&by_key[key_of(group, states)])->members;
    std::vector<Family> families;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (known[i]->position == nowhere || known[i]->members <= most_parts_) {
        known[i]->position = families.size();
        families.emplace_back();
      }
      families[known[i]->position].push_back(std::move(groups[i]));
    }
    return families;
  }

  // The members take turns, so that each part spans the whole depth.
  [[nodiscard]] std::vector<DropGroup> parts_of(const Family& family) const {
    std::vector<DropGroup> parts(std::min(family.size(), most_parts_));
    for (std::size_t member = 0; const DropGroup& group : family) {
      DropGroup& part = parts[member++ % parts.size()];
      part.insert(part.end(), group.begin(), group.end());
    }
    for (DropGroup& part : parts) {
      std::ranges::sort(part);
      part.erase(std::ranges::unique(part).begin(), part.end());
    }
    return parts;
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

  [[nodiscard]] std::uint64_t key_of(const DropGroup& group, std::span<const char> states) const {
    std::uint64_t key = hash_seed;
    for (const std::size_t number : group)
      key = hash_word(hash_word(key, kinds_[number]), static_cast<unsigned char>(states[number]));
    return key;
  }

  std::size_t most_parts_;
  // By activation.
  std::vector<std::uint64_t> kinds_;
};

}  // namespace metafx::detail
