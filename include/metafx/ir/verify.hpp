#pragma once

#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <variant>
#include <vector>

namespace metafx {
namespace detail {

constexpr void verify_operands(const AnyGraph& graph, AnyNode node, const std::vector<char>& has_run) {
  for (const Operand& operand : node.operands()) {
    const auto value = operand.value();
    if (!value) continue;
    const AnyNode source = graph.node(value->node);
    require<GraphError>(has_run[to_index(source.id())] != 0, "node ", node.name(), " reads ", source.name(),
                        ", which does not come before it");
    require<GraphError>(!source.has_metadata() || value->index < source.outputs().size(), "node ", node.name(),
                        " reads result ", value->index, " of ", source.name(), ", which has no such result");
  }
}

inline void verify_opaque(AnyNode node) {
  for (const Argument& argument : node.op().get<Opaque>().arguments) {
    const auto* range = std::get_if<OperandRange>(&argument.value);
    const std::size_t given = node.operands().size();
    require<GraphError>(range == nullptr || (range->count <= given && range->first <= given - range->count), "node ",
                        node.name(), " lacks the operands of its argument '", argument.name, "'");
  }
}

}  // namespace detail

/// Throws a `GraphError` that names the node unless the graph can run: it ends in an output, and every
/// operand exists when it is read. Use lists, names and arity need no check, as each edit keeps them right.
constexpr void verify(const AnyGraph& graph) {
  static_cast<void>(graph.results());
  std::vector<char> has_run(graph.id_limit());
  for (const AnyNode node : graph.nodes()) {
    detail::verify_operands(graph, node, has_run);
    if (node.is<Opaque>()) detail::verify_opaque(node);
    require<GraphError>(!node.is<CallMethod>() || (!node.operands().empty() && node.operands()[0].value()), "node ",
                        node.name(), " calls a method, so its first operand must be a tensor");
    has_run[detail::to_index(node.id())] = 1;
  }
}

}  // namespace metafx
