#pragma once

#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <span>
#include <string>
#include <vector>

namespace metafx {

/// The placeholders of `graph`, in order.
constexpr std::vector<AnyNode> placeholders(const AnyGraph& graph) {
  std::vector<AnyNode> nodes;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is<Placeholder>()) break;
    nodes.push_back(node);
  }
  return nodes;
}

namespace detail {

constexpr std::vector<MetaTensor> input_metadata(const AnyGraph& graph) {
  std::vector<MetaTensor> inputs;
  for (const AnyNode node : placeholders(graph)) inputs.push_back(node.output());
  return inputs;
}

// Makes the graph refuse all sizes but those of its placeholders.
constexpr void fix_input_shapes(AnyGraph& graph) {
  graph.annotations().input_shapes.clear();
  for (const MetaTensor& input : input_metadata(graph)) graph.annotations().input_shapes.push_back(input.sizes);
}

inline std::string shape_pattern(const Dims& shape) {
  std::vector<std::string> sizes;
  for (const Int size : shape) sizes.push_back(size < 0 ? "*" : std::to_string(size));
  return '[' + join(sizes) + ']';
}

constexpr void check_input_count(const AnyGraph& graph, std::size_t given) {
  const std::size_t expected = placeholders(graph).size();
  require<Error>(given == expected, "the graph takes ", expected, " inputs, but was given ", given);
}

// `shapes` is as `Annotations::input_shapes`.
constexpr void check_input_shapes(const AnyGraph& graph, std::span<const Dims> shapes, MetaTensors inputs) {
  check_input_count(graph, inputs.size());
  const std::vector<AnyNode> nodes = placeholders(graph);
  std::vector<std::pair<Int, Int>> bound;
  for (std::size_t i = 0; i < std::min(shapes.size(), inputs.size()); ++i) {
    const Dims& sizes = inputs[i].sizes;
    bool fits = sizes.size() == shapes[i].size();
    for (Int dim = 0; fits && dim < sizes.size(); ++dim) {
      const Int wanted = shapes[i][dim];
      fits = wanted < 0 || wanted == sizes[dim];
      if (wanted >= 0) continue;
      for (const auto& [symbol, size] : bound) {
        require(symbol != wanted || size == sizes[dim], "dimension ", dim, " of input ", nodes[i].name(), " is ",
                sizes[dim], ", but is tied to a dimension that is ", size);
      }
      bound.emplace_back(wanted, sizes[dim]);
    }
    if (!fits) {
      fail<ShapeError>("input ", nodes[i].name(), " has sizes ", sizes, ", but the graph was traced for ",
                       shape_pattern(shapes[i]),
                       ": trace it again, or declare the dimension dynamic and run the GraphModule");
    }
  }
}

}  // namespace detail
}  // namespace metafx
