#pragma once

// The values that enter and leave a set of nodes.

#include <algorithm>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

struct Boundary {
  // In the order of their first use.
  std::vector<Value> inputs;
  // In the order in which they are made.
  std::vector<Value> outputs;
};

inline Boundary boundary_of(const AnyGraph& graph, std::span<const NodeId> nodes) {
  const std::set<NodeId> inside(nodes.begin(), nodes.end());
  std::set<std::pair<NodeId, std::uint32_t>> entered;
  Boundary boundary;
  for (const NodeId id : nodes) {
    const AnyNode node = graph.node(id);
    for (const Operand& operand : node.operands()) {
      const auto value = operand.value();
      if (value && !inside.contains(value->node) && entered.emplace(value->node, value->index).second) {
        boundary.inputs.push_back(*value);
      }
    }
    std::set<std::uint32_t> leaving;
    for (const Use use : node.uses()) {
      if (!inside.contains(use.user)) leaving.insert(graph.value_at(use).index);
    }
    for (const std::uint32_t index : leaving) boundary.outputs.push_back(node.value(index));
  }
  return boundary;
}

}  // namespace metafx::detail
