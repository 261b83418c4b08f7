#pragma once

#include <cstddef>
#include <metafx/ir/node.hpp>
#include <span>
#include <utility>
#include <variant>

namespace metafx::detail {

// The order in which a graph's nodes run: a list that is linked through the nodes.
class NodeOrder {
 public:
  [[nodiscard]] constexpr NodeId first() const { return first_; }
  [[nodiscard]] constexpr NodeId last() const { return last_; }
  [[nodiscard]] constexpr std::size_t size() const { return size_; }

  [[nodiscard]] constexpr bool has_output(std::span<const NodeData> nodes) const { return is<Output>(nodes, last_); }

  // New nodes go before `id`, or at the end if that is none. Returns where they went until now.
  constexpr NodeId insert_before(NodeId id) { return std::exchange(insert_before_, id); }

  constexpr void link(std::span<NodeData> nodes, NodeId id) {
    NodeData& added = nodes[to_index(id)];
    added.next = successor_for(nodes, id);
    added.previous = std::exchange(link_to_previous(nodes, added.next), id);
    link_to_next(nodes, added.previous) = id;
    if (is<Placeholder>(nodes, id)) last_placeholder_ = id;
    ++size_;
  }

  constexpr void unlink(std::span<NodeData> nodes, NodeId id) {
    NodeData& erased = nodes[to_index(id)];
    link_to_next(nodes, erased.previous) = erased.next;
    link_to_previous(nodes, erased.next) = erased.previous;
    if (last_placeholder_ == id) last_placeholder_ = erased.previous;
    erased.erased = true;
    --size_;
  }

 private:
  template <class Kind>
  static constexpr bool is(std::span<const NodeData> nodes, NodeId id) {
    return id != NodeId::None && std::holds_alternative<Kind>(nodes[to_index(id)].kind);
  }

  // Placeholders stay first and the output last, whatever the insertion point.
  constexpr NodeId successor_for(std::span<NodeData> nodes, NodeId added) {
    if (is<Output>(nodes, added)) return NodeId::None;
    NodeId before = insert_before_;
    while (before != NodeId::None && nodes[to_index(before)].erased) before = nodes[to_index(before)].next;
    if (is<Placeholder>(nodes, added) || is<Placeholder>(nodes, before)) return link_to_next(nodes, last_placeholder_);
    return before == NodeId::None && has_output(nodes) ? last_ : before;
  }

  constexpr NodeId& link_to_next(std::span<NodeData> nodes, NodeId id) {
    return id == NodeId::None ? first_ : nodes[to_index(id)].next;
  }
  constexpr NodeId& link_to_previous(std::span<NodeData> nodes, NodeId id) {
    return id == NodeId::None ? last_ : nodes[to_index(id)].previous;
  }

  NodeId first_ = NodeId::None;
  NodeId last_ = NodeId::None;
  NodeId last_placeholder_ = NodeId::None;
  NodeId insert_before_ = NodeId::None;
  std::size_t size_ = 0;
};

}  // namespace metafx::detail
