#pragma once

// A body with a derivative, as the two graphs that run.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <span>
#include <vector>

namespace metafx::detail {

// Adds the calls of a body to `graph`, and to `added` their ids. `resolve` turns the body's operands into the graph's.
inline void add_body_calls(AnyGraph& graph, std::span<const Body::Call> calls, NodeOptions options,
                           std::vector<NodeId>& added, const auto& resolve) {
  const std::string_view name = options.name;
  for (const Body::Call& call : calls) {
    std::vector<Operand> given(call.operands.size());
    std::ranges::transform(call.operands, given.begin(), resolve);
    options.name = &call == &calls.back() ? name : "";
    options.mode = call.mode;
    added.push_back(graph.add(CallFunction{}, call.op, std::move(given), std::nullopt, options));
  }
}

// The values of forward that the derivative reads.
inline std::vector<Value> saved_values(const Body& body) {
  std::vector<Value> saved;
  const auto note = [&](std::span<const Operand> operands) {
    for (const Operand& operand : operands) {
      const std::optional<Value> value = operand.value();
      if (value && to_index(value->node) <= body.calls.size() && std::ranges::find(saved, *value) == saved.end())
        saved.push_back(*value);
    }
  };
  for (const Body::Call& call : body.derivative.calls) note(call.operands);
  note(body.derivative.gradients);
  return saved;
}

// It takes the node's operands, and returns its results and then the saved values.
inline AnyGraph lower_forward(const Body& body, std::size_t operand_count, const NodeOptions& options) {
  AnyGraph graph;
  std::vector<Value> operands(operand_count);
  for (Value& operand : operands) operand = graph.placeholder("input");
  std::vector<NodeId> added;
  const auto resolve = [&](const Operand& operand) -> Operand {
    const std::optional<Value> value = operand.value();
    if (!value) return operand;
    return value->node == NodeId{0} ? operands[value->index] : Value{added[to_index(value->node) - 1], value->index};
  };
  add_body_calls(graph, body.calls, options, added, resolve);
  std::vector<Operand> results(body.results.size());
  std::ranges::transform(body.results, results.begin(), resolve);
  for (const Value saved : saved_values(body)) results.push_back(resolve(saved));
  graph.output(std::move(results));
  return graph;
}

// It takes the saved values and then the gradients of the results, and returns those of the operands.
inline AnyGraph lower_backward(const Body& body, const NodeOptions& options) {
  AnyGraph graph;
  std::vector<Value> given = saved_values(body);
  std::vector<Value> inputs(given.size());
  for (Value& input : inputs) input = graph.placeholder("saved");
  for (std::uint32_t index = 0; index < body.derivative.outputs; ++index) {
    given.push_back(body.gradient(index));
    inputs.push_back(graph.placeholder("gradient"));
  }
  std::vector<NodeId> added;
  const auto resolve = [&](const Operand& operand) -> Operand {
    const std::optional<Value> value = operand.value();
    if (!value) return operand;
    if (to_index(value->node) > body.calls.size() + 1)
      return Value{added[to_index(value->node) - body.calls.size() - 2], value->index};
    const auto found = std::ranges::find(given, *value);
    require<GraphError>(found != given.end(), "a derivative reads a gradient that does not exist");
    return inputs[to_index(found - given.begin())];
  };
  add_body_calls(graph, body.derivative.calls, options, added, resolve);
  std::vector<Operand> gradients(body.derivative.gradients.size());
  std::ranges::transform(body.derivative.gradients, gradients.begin(), resolve);
  graph.output(std::move(gradients));
  return graph;
}

}  // namespace metafx::detail
