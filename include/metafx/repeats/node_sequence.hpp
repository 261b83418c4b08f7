#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

// A graph's nodes in one order. Each refers to others by its operands, and by the storages that its results are in.
class NodeSequence {
 public:
  NodeSequence(const AnyGraph& graph, std::vector<AnyNode> nodes)
      : nodes_(std::move(nodes)), positions_(graph.id_limit()), owners_(graph.storage_limit()) {
    for (std::size_t position = 0; const AnyNode node : nodes_) {
      positions_[to_index(node.id())] = position++;
      for (std::uint32_t index = 0; index < node.outputs().size(); ++index) {
        Value& owner = owners_[static_cast<std::size_t>(node.output(index).storage)];
        if (node.output(index).defined() && owner == Value{}) owner = node.value(index);
      }
    }
  }

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  AnyNode operator[](std::size_t position) const { return nodes_[position]; }
  [[nodiscard]] std::size_t position_of(NodeId node) const { return positions_[to_index(node)]; }

  // Replaces `found` by the positions that a node refers to.
  void gather_references(std::size_t position, std::vector<std::size_t>& found) const {
    found.clear();
    for (const Operand& operand : nodes_[position].operands()) {
      if (const auto value = operand.value()) found.push_back(position_of(value->node));
    }
    for (const MetaTensor& result : nodes_[position].outputs()) {
      if (result.defined()) found.push_back(position_of(owner_of(result).node));
    }
  }

  // Whether two nodes differ only in their names and in what they refer to.
  [[nodiscard]] bool are_alike(std::size_t first, std::size_t second) const {
    const AnyNode a = nodes_[first];
    const AnyNode b = nodes_[second];
    const auto same_operand = [](const Operand& x, const Operand& y) {
      return x.value() && y.value() ? x.value()->index == y.value()->index : x == y;
    };
    const auto same_result = [&](MetaTensor x, const MetaTensor& y) {
      const bool same_owner = owner_of(x).index == owner_of(y).index;
      x.storage = y.storage;
      return same_owner && x == y;
    };
    return a.role() == b.role() && a.mode() == b.mode() && a.phase() == b.phase() && have_same_op(a, b) &&
           std::ranges::equal(a.operands(), b.operands(), same_operand) &&
           std::ranges::equal(a.outputs(), b.outputs(), same_result);
  }

  // Adds a node like that at `position` to `target`, in which `moved` finds the node for each position.
  void copy(std::size_t position, AnyGraph& target, const NodeKind& kind, const NodeOptions& options,
            const auto& moved) const {
    const AnyNode node = nodes_[position];
    const auto moved_value = [&](Value value) { return Value{moved(position_of(value.node)), value.index}; };
    std::vector<Operand> operands(node.operands().begin(), node.operands().end());
    for (Operand& operand : operands) {
      if (const auto value = operand.value()) operand = moved_value(*value);
    }
    std::vector<MetaTensor> results(node.outputs().begin(), node.outputs().end());
    for (std::uint32_t index = 0; index < results.size(); ++index) {
      if (!results[index].defined()) continue;
      const Value owner = owner_of(results[index]);
      if (owner == node.value(index)) {
        results[index].storage = target.new_storage();
      } else if (owner.node == node.id()) {
        results[index].storage = results[owner.index].storage;
      } else {
        results[index].storage = target.node(moved_value(owner).node).output(owner.index).storage;
      }
    }
    target.add(kind, node.op(), std::move(operands), std::move(results), options);
  }

 private:
  // The first value in a tensor's storage.
  [[nodiscard]] Value owner_of(const MetaTensor& tensor) const {
    return owners_[static_cast<std::size_t>(tensor.storage)];
  }

  std::vector<AnyNode> nodes_;
  std::vector<std::size_t> positions_;
  std::vector<Value> owners_;
};

}  // namespace metafx::detail
