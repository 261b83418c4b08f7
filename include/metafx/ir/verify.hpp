#pragma once

#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/op/op_table.hpp>
#include <variant>
#include <vector>

namespace metafx {
namespace detail {

constexpr void verify_operands(const AnyGraph& graph, AnyNode node, const std::vector<char>& has_run) {
  for (const Operand& operand : node.operands()) {
    const auto value = operand.value();
    if (!value) continue;
    const AnyNode source = graph.node(value->node);
    if (has_run[to_index(source.id())] == 0)
      fail<GraphError>("node ", node.name(), " reads ", source.name(), ", which does not come before it");
    if (source.has_metadata() && value->index >= source.outputs().size()) {
      fail<GraphError>("node ", node.name(), " reads result ", value->index, " of ", source.name(),
                       ", which has no such result");
    }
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

constexpr void verify_body(AnyNode node, const Body& body) {
  const auto check = [&](std::span<const Operand> operands, std::size_t calls_so_far) {
    for (const Operand& operand : operands) {
      const auto value = operand.value();
      const bool exists = !value || (value->node == NodeId{0} ? value->index < node.operands().size()
                                                              : to_index(value->node) <= calls_so_far);
      require<GraphError>(exists, "the body of node ", node.name(), " reads a value that does not exist");
    }
  };
  for (std::size_t i = 0; i < body.calls.size(); ++i) check(body.calls[i].operands, i);
  check(body.results, body.calls.size());

  const auto& [outputs, calls, gradients] = body.derivative;
  require<GraphError>(outputs <= body.results.size() && gradients.size() <= node.operands().size(),
                      "the derivative of node ", node.name(), " has more gradients than the node has tensors");
  for (std::size_t i = 0; i < calls.size(); ++i) check(calls[i].operands, body.calls.size() + 1 + i);
  check(gradients, body.calls.size() + 1 + calls.size());
}

constexpr void verify_regions(const AnyGraph& graph) {
  std::vector<char> entered(graph.regions().size());
  std::vector<RegionId> open;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is_call()) continue;
    const std::vector<RegionId> regions = regions_of(graph, node);
    for (std::size_t depth = 0; depth < regions.size(); ++depth) {
      char& was_entered = entered[static_cast<std::size_t>(regions[depth])];
      require<GraphError>(was_entered == 0 || (depth < open.size() && open[depth] == regions[depth]), "node ",
                          node.name(), " is in a region that has ended: a region's calls must be consecutive");
      was_entered = 1;
    }
    open = regions;
  }
}

// Tracing and the passes that ship add ATen's ops to a graph of any set.
inline void verify_op(AnyNode node, const auto& is_in_set) {
  if (!is_foreign(node.op()) || is_in_set(node.op())) return;
  fail<GraphError>(
      "node ", node.name(), " calls ", node.op().name(),
      ", and the graph's op set lacks that op: trace with a set that has it, such as DefaultOps::With<YourOp>");
}

inline void verify_ops(const AnyGraph& graph, const OpTable& table) {
  for (const AnyNode node : graph.nodes()) verify_op(node, [&](const AnyOp& op) { return table.contains(op); });
}

}  // namespace detail

/// Throws a `GraphError` that names the node unless the graph can run: it ends in an output, every operand
/// exists when it is read, and each region is one run of calls. Each edit itself keeps use lists, names and arity
/// right.
constexpr void verify(const AnyGraph& graph) {
  static_cast<void>(graph.results());
  std::vector<char> has_run(graph.id_limit());
  if (!graph.regions().empty()) detail::verify_regions(graph);
  for (const AnyNode node : graph.all_nodes()) {
    detail::verify_operands(graph, node, has_run);
    if (node.body() != nullptr) detail::verify_body(node, *node.body());
    if (node.is<Opaque>()) detail::verify_opaque(node);
    require<GraphError>(!node.is<CallMethod>() || (!node.operands().empty() && node.operands()[0].value()), "node ",
                        node.name(), " calls a method, so its first operand must be a tensor");
    has_run[detail::to_index(node.id())] = 1;
  }
}

}  // namespace metafx
