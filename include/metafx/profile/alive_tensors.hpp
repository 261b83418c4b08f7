#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/analysis/module_patterns.hpp>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/step/memory_use.hpp>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// Names the tensors of a step, and puts those of equal layers into one group.
class TensorGroups {
 public:
  explicit TensorGroups(const AnyGraph& forward) : forward_(&forward) {}

  // Returns the position of its group.
  std::size_t add(const Allocation& block) {
    const AnyNode maker = block.graph->node(block.value.node);
    const MetaTensor& tensor = maker.output(block.value.index);
    const Reasons& reasons = reasons_in(*block.graph)[static_cast<std::size_t>(block.storage)];
    const std::optional<AnyNode> saver = block.kind == MemoryKind::Saved ? call_of(reasons.saved_by) : std::nullopt;
    const bool is_gradient = reasons.gradient_of != NodeId::None && maker.is_call();
    const AnyNode named = is_gradient ? block.graph->node(reasons.gradient_of) : maker;
    // Names are made only for the first of a group, as there may be thousands.
    std::uint64_t key =
        hash_word(hash_word(named.op().hash(), static_cast<std::uint64_t>(block.bytes)), block.value.index);
    key = hash_word(hash_word(key, static_cast<std::uint64_t>(block.kind)), static_cast<std::uint64_t>(tensor.dtype));
    for (const Int size : tensor.sizes) key = hash_word(key, static_cast<std::uint64_t>(size));
    key = hash_pattern(named.is_call() ? named.module() : path_of(named), key);
    if (saver) key = hash_pattern(saver->module(), hash_word(key, saver->op().hash()));
    const auto [found, is_new] = positions_.try_emplace(key, groups_.size());
    if (is_new) {
      const std::optional<AnyNode> cause = maker.is_call() ? call_of(maker.origin()) : std::nullopt;
      groups_.push_back(
          {.name = named.is_call() ? place_text(named) : concat(path_of(named), is_gradient ? ".grad" : ""),
           .tensor = tensor,
           .kind = block.kind,
           .saved_by = saver ? place_text(*saver) : "",
           .source = std::string(cause ? cause->source() : "")});
    }
    AliveTensors& group = groups_[found->second];
    group.bytes += block.bytes;
    if (++group.count == 2) {
      for (std::string* text : {&group.name, &group.saved_by}) *text = folded(*text);
    }
    return found->second;
  }

  std::vector<AliveTensors> take() { return std::move(groups_); }

 private:
  // Why a storage is there.
  struct Reasons {
    NodeId saved_by = NodeId::None;
    NodeId gradient_of = NodeId::None;
  };

  static std::string_view path_of(AnyNode source) {
    NodeKind kind = source.kind();
    std::string_view none;
    return target_of(kind, none);
  }

  static std::string place_text(AnyNode call) {
    return call.module().empty() ? call.op().name() : concat(call.module(), " (", call.op().name(), ')');
  }

  static std::string folded(std::string_view place) {
    const std::size_t op = std::min(place.rfind(" ("), place.size());
    return concat(pattern_of(place.substr(0, op)), place.substr(op));
  }

  static std::uint64_t hash_pattern(std::string_view path, std::uint64_t hash) {
    while (!path.empty()) {
      const std::string_view part = take_until(path, ".");
      hash = hash_text(is_layer_number(part) ? "*" : part, hash_word(hash, 0));
    }
    return hash;
  }

  [[nodiscard]] std::optional<AnyNode> call_of(NodeId node) const {
    return forward_->contains(node) && forward_->node(node).is_call() ? std::optional(forward_->node(node))
                                                                      : std::nullopt;
  }

  const std::vector<Reasons>& reasons_in(const AnyGraph& joint) {
    const auto [found, is_new] = reasons_.try_emplace(&joint, joint.storage_limit());
    if (!is_new) return found->second;
    const auto of_value = [&, &reasons = found->second](Value value) -> Reasons& {
      return reasons[static_cast<std::size_t>(joint.node(value.node).output(value.index).storage)];
    };
    for (const auto& [value, by] : joint.annotations().saves) {
      if (joint.contains(value.node) && of_value(value).saved_by == NodeId::None) of_value(value).saved_by = by;
    }
    for (const Gradient& made : joint.annotations().gradients) {
      if (joint.contains(made.value.node) && joint.contains(made.of)) of_value(made.value).gradient_of = made.of;
    }
    return found->second;
  }

  const AnyGraph* forward_;
  // By storage, for each graph that the rank runs.
  std::map<const AnyGraph*, std::vector<Reasons>> reasons_;
  std::unordered_map<std::uint64_t, std::size_t> positions_;
  std::vector<AliveTensors> groups_;
};

// The largest first.
inline std::vector<AliveTensors> tensors_at(std::size_t position, const MemoryUse& use, const AnyGraph& forward) {
  TensorGroups groups(forward);
  for (const Allocation& block : use.allocations) {
    if (block.is_tensor() && MemoryUse::first_of(block) <= position && position <= use.last_of(block))
      groups.add(block);
  }
  std::vector<AliveTensors> alive = groups.take();
  std::ranges::stable_sort(alive, std::greater(), &AliveTensors::bytes);
  return alive;
}

}  // namespace metafx::detail
