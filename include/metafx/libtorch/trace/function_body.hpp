#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <span>
#include <string>
#include <vector>

namespace metafx::detail {

// The nodes of a graph that a custom autograd function has made.
struct FunctionCalls {
  std::string name{};
  // Those that get a gradient, and these gradients.
  std::vector<Value> inputs{};
  std::vector<Operand> gradients{};
  // The first `outputs` of them need a gradient, and the results of `gradient_source` stand for these.
  std::vector<Operand> results{};
  std::size_t outputs = 0;
  NodeId gradient_source = NodeId::None;
  std::vector<NodeId> forward{};
  std::vector<NodeId> backward{};
};

struct MergedCall {
  AnyOp op{};
  std::vector<Operand> operands{};
  Body body{};
};

// One call that does what they all do.
inline MergedCall merged_call(const AnyGraph& graph, const FunctionCalls& function) {
  MergedCall merged{.operands = {function.inputs.begin(), function.inputs.end()}};
  std::vector<NodeId> inner = function.forward;
  inner.push_back(function.gradient_source);
  inner.insert(inner.end(), function.backward.begin(), function.backward.end());

  const auto in_body = [&](std::span<const Operand> operands) {
    std::vector<Operand> local(operands.begin(), operands.end());
    for (Operand& operand : local) {
      const std::optional<Value> value = operand.value();
      if (!value) continue;
      if (const auto call = std::ranges::find(inner, value->node); call != inner.end()) {
        operand = Body::result(to_index(call - inner.begin()), value->index);
        continue;
      }
      const std::size_t position = to_index(std::ranges::find(merged.operands, operand) - merged.operands.begin());
      if (position == merged.operands.size()) merged.operands.emplace_back(*value);
      operand = Body::operand(position);
    }
    return local;
  };
  Body& body = merged.body;
  for (const NodeId id : function.forward)
    body.calls.push_back({graph.node(id).op(), in_body(graph.node(id).operands()), graph.node(id).mode()});
  body.results = in_body(function.results);
  // They run with gradients where a second derivative is wanted.
  for (const NodeId id : function.backward)
    body.derivative.calls.push_back({graph.node(id).op(), in_body(graph.node(id).operands())});
  body.derivative.gradients = in_body(function.gradients);
  body.derivative.outputs = function.outputs;
  merged.op = Opaque{.name = function.name, .arguments = {{"inputs", OperandRange{0, merged.operands.size(), true}}}};
  return merged;
}

}  // namespace metafx::detail
