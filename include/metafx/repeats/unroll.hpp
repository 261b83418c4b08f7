#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/repeats/periodicity.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// Makes the joint graph of a whole model from that of its shortened graph, which has no optimizer.
class Unroller {
 public:
  // Nothing, if the step does not repeat as the calls do.
  static std::optional<AnyGraph> unroll(const AnyGraph& joint, const Repeats& repeats) {
    Unroller unroller(joint, repeats);
    if (!Periodicity(joint, unroller.kernels_, unroller.zones_, repeats).holds()) return std::nullopt;
    unroller.write();
    return std::move(unroller.whole_);
  }

 private:
  // A zone and, in the middle one, the number of the copy.
  struct Place {
    Zone zone;
    std::size_t copy = 0;
  };

  Unroller(const AnyGraph& joint, const Repeats& repeats)
      : joint_(&joint), repeats_(&repeats), kernels_(joint, in_order_of_making(joint)), zones_(kernels_, repeats) {}

  // A parameter's placeholder is then beside the kernels that first read it.
  static std::vector<AnyNode> in_order_of_making(const AnyGraph& joint) {
    std::vector<AnyNode> nodes;
    nodes.reserve(joint.size());
    for (std::uint32_t id = 0; id < joint.id_limit(); ++id) {
      if (joint.contains(NodeId{id})) nodes.push_back(joint.node(NodeId{id}));
    }
    return nodes;
  }

  // How many repeated blocks lie before the thing in zone `to` that is meant at `from`.
  [[nodiscard]] std::size_t blocks_before(Zone to, Place from) const {
    if (from.zone == Zone::Middle && to != Zone::Before && to != Zone::After) return from.copy;
    return (to == Zone::Middle ? from.zone : to) < Zone::Middle ? 0 : repeats_->left_out();
  }

  [[nodiscard]] NodeId moved(std::size_t position, Place from) const {
    return static_cast<NodeId>(zones_.unrolled(position, blocks_before(zones_.zone_of(position), from)));
  }
  [[nodiscard]] NodeId moved(NodeId node, Place from) const {
    return node == NodeId::None ? node : moved(kernels_.position_of(node), from);
  }
  [[nodiscard]] Value moved(Value value, Place from) const { return {moved(value.node, from), value.index}; }

  [[nodiscard]] std::optional<AnyNode> cause_of(NodeId origin, Place from) const {
    if (origin == NodeId::None) return std::nullopt;
    return repeats_->original(origin, blocks_before(repeats_->zone_of(origin), from));
  }

  [[nodiscard]] Zone zone_of(NodeId node) const { return zones_.zone_of(kernels_.position_of(node)); }

  void write() {
    whole_.reserve(zones_.unrolled(kernels_.size(), 0));
    carry_annotations();
    for (std::size_t position = 0; position < kernels_.size();) {
      if (const Zone zone = zones_.zone_of(position); zone != Zone::Middle) {
        add(position++, {zone});
        continue;
      }
      const bool in_backward = zones_.is_in_backward(position);
      const std::size_t end = position + zones_.period(in_backward);
      for_each_copy(in_backward, [&](Place place) {
        for (std::size_t within = position; within < end; ++within) add(within, place);
      });
      position = end;
    }
  }

  void for_each_copy(bool last_first, const auto& each) const {
    const std::size_t last = repeats_->left_out();
    for (std::size_t count = 0; count <= last; ++count) each(Place{Zone::Middle, last_first ? last - count : count});
  }

  void add(std::size_t position, Place place) {
    const AnyNode node = kernels_[position];
    if (node.is<Output>()) return add_output(place);
    NodeOptions options{.mode = node.mode(), .phase = node.phase()};
    const std::optional<AnyNode> cause = cause_of(node.origin(), place);
    if (cause) {
      options.origin = cause->id();
      options.module = cause->module();
    }
    const auto in_whole = [&](std::size_t other) { return moved(other, place); };
    if (node.is_call()) return kernels_.copy(position, whole_, CallFunction{}, options, in_whole);
    // The gradient that earlier batches have left follows its parameter.
    const bool follows_parameter = node.role() == Role::Gradient && place.zone == Zone::Middle;
    if (follows_parameter) {
      source_name_ += ".grad";
    } else {
      source_name_ = cause ? cause->target() : node.target();
    }
    kernels_.copy(position, whole_, Placeholder{source_name_, *node.role()}, options, in_whole);
  }

  void add_output(Place place) {
    const std::span<const Operand> given = joint_->results();
    std::vector<Operand> results;
    for (const Operand& result : given.first(given.size() - joint_->annotations().gradients.size()))
      results.push_back(result.value() ? moved(*result.value(), place) : result);
    for (const Gradient& gradient : whole_.annotations().gradients) results.emplace_back(gradient.value);
    whole_.output(std::move(results));
  }

  // Each stretch of `items` in the middle zone is repeated, in the direction in which the list goes there.
  template <class Item>
  [[nodiscard]] std::vector<Item> unrolled(const std::vector<Item>& items, const auto& zone_of_item,
                                           const auto& move) const {
    std::vector<Item> all;
    bool last_first = false;
    for (auto next = items.begin(); next != items.end();) {
      if (const Zone zone = zone_of_item(*next); zone != Zone::Middle) {
        if (zone == Zone::First || zone == Zone::Last) last_first = zone == Zone::Last;
        all.push_back(move(*next++, Place{zone}));
        continue;
      }
      const auto end =
          std::find_if(next, items.end(), [&](const Item& item) { return zone_of_item(item) != Zone::Middle; });
      for_each_copy(last_first, [&](Place place) {
        for (const Item& item : std::span(next, end)) all.push_back(move(item, place));
      });
      next = end;
    }
    return all;
  }

  void carry_annotations() {
    const Annotations& from = joint_->annotations();
    Annotations& to = whole_.annotations() = from;
    to.holds = unrolled(
        from.holds, [&](const Hold& hold) { return zone_of(hold.value.node); },
        [&](const Hold& hold, Place place) { return Hold{moved(hold.value, place), moved(hold.until, place)}; });
    to.saves = unrolled(
        from.saves,
        [&](const Save& save) { return save.by == NodeId::None ? Zone::After : repeats_->zone_of(save.by); },
        [&](const Save& save, Place place) {
          const std::optional<AnyNode> saver = cause_of(save.by, place);
          return Save{moved(save.value, place), saver ? saver->id() : NodeId::None};
        });
    to.gradients = unrolled(
        from.gradients, [&](const Gradient& made) { return zone_of(made.of); },
        [&](const Gradient& made, Place place) { return Gradient{moved(made.value, place), moved(made.of, place)}; });
    for (Value& output : to.model_outputs) output = moved(output, {Zone::After});
  }

  const AnyGraph* joint_;
  const Repeats* repeats_;
  NodeSequence kernels_;
  JointZones zones_;
  AnyGraph whole_;
  std::string source_name_;
};

}  // namespace metafx::detail
