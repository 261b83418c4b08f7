#pragma once

#include <metafx/ir/graph.hpp>
#include <metafx/ops/default_ops.hpp>
#include <string>

namespace metafx::testing {

// x [8, 16] through Linear(16, 32), ReLU and Linear(32, 4).
constexpr Graph<> perceptron(const MetaTensor& input = meta({8, 16})) {
  const auto weight = [](const Dims& sizes) {
    MetaTensor tensor = meta(sizes);
    tensor.requires_grad = true;
    return tensor;
  };
  Graph graph;
  Value x = graph.placeholder("x", input);
  x = graph.call_module("fc1", ops::Linear{}, {x, graph.get_attr("fc1.weight", weight({32, 16}))});
  x = graph.call_method(ops::Relu{}, {x});
  x = graph.call_module("fc2", ops::Linear{}, {x, graph.get_attr("fc2.weight", weight({4, 32}))});
  graph.output({x});
  return graph;
}

inline AnyNode named(const AnyGraph& graph, std::string_view name) {
  for (const AnyNode node : graph.all_nodes()) {
    if (node.name() == name) return node;
  }
  detail::fail("the graph has no node ", name);
}

inline std::string names_in(const AnyGraph& graph) {
  std::vector<std::string_view> names;
  for (const AnyNode node : graph.nodes()) names.push_back(node.name());
  return detail::join(names, " ");
}

}  // namespace metafx::testing
