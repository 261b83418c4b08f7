#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <metafx/interpret/interpreter.hpp>
#include <metafx/ir/fallback_rule.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/ir/node_table.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx {

/// The interpreter's domain of meta tensors: each call runs its op's shape rule.
template <detail::FallbackRule Fallback = detail::NoFallback>
class MetaDomain {
 public:
  using Tensor = MetaTensor;

  constexpr explicit MetaDomain(Fallback fallback = {}) : fallback_(std::move(fallback)) {}

  static constexpr MetaTensor number(Scalar value) { return wrapped_number(value); }

  /// Each input has a storage of its own, unless the graph knows that it shares one.
  constexpr MetaTensor placeholder(AnyNode node, MetaTensor input) {
    require<Error>(input.defined(), "the input for ", node.name(), " is undefined");
    input.check_geometry();
    input.storage = node.has_metadata() ? renamed(node.output().storage) : new_storage();
    return input;
  }

  constexpr MetaTensor get_attr(AnyNode node) {
    MetaTensor attribute = node.output();
    attribute.storage = renamed(attribute.storage);
    return attribute;
  }

  constexpr void call(AnyNode node, MetaTensors operands, std::vector<MetaTensor>& results) {
    if (node.body() == nullptr) return call(node.op(), node.mode(), operands, results);
    run_body_(*node.body(), operands, results, &wrapped_number,
              [&](const Body::Call& inner, MetaTensors given, std::vector<MetaTensor>& made) {
                call(inner.op, inner.mode, given, made);
              });
    const Body::Derivative& derivative = node.body()->derivative;
    const bool needs_gradient =
        node.mode().grad_enabled &&
        std::ranges::any_of(operands.first(std::min(derivative.gradients.size(), operands.size())),
                            &MetaTensor::requires_grad);
    for (std::size_t i = 0; i < std::min(derivative.outputs, results.size()); ++i)
      results[i].requires_grad = needs_gradient;
  }

 protected:
  constexpr StorageId renamed(StorageId old) {
    const auto index = static_cast<std::size_t>(old);
    if (index >= renamed_.size()) renamed_.resize(std::max(index + 1, 2 * renamed_.size()));
    if (renamed_[index] == StorageId::New) renamed_[index] = new_storage();
    return renamed_[index];
  }

 private:
  constexpr void call(const AnyOp& op, Mode mode, MetaTensors operands, std::vector<MetaTensor>& results) {
    detail::infer_call(op, mode, operands, results, fallback_);
    for (MetaTensor& result : results) {
      if (result.defined() && result.storage == StorageId::New) result.storage = new_storage();
    }
  }

  constexpr StorageId new_storage() { return static_cast<StorageId>(++storages_); }

  Fallback fallback_;
  detail::BodyRunner<MetaTensor> run_body_;
  std::vector<StorageId> renamed_;
  std::uint32_t storages_ = 0;
};

namespace detail {

// The results of every node of a graph in a domain of meta tensors. Unlike an `Interpreter`, it keeps each only once.
class Shapes {
 public:
  template <Domain D>
  constexpr Shapes(const AnyGraph& graph, MetaTensors inputs, D domain) : ranges_(graph) {
    static_cast<void>(graph.results());
    check_input_count(graph, inputs.size());
    tensors_.reserve(graph.size());
    std::vector<MetaTensor> copies;
    std::vector<MetaTensor> results;
    for (const MetaTensor* input = inputs.data(); const AnyNode node : graph.all_nodes()) {
      const std::size_t first = tensors_.size();
      if (node.is<Placeholder>()) {
        tensors_.push_back(domain.placeholder(node, *input++));
      } else if (node.is<GetAttr>()) {
        tensors_.push_back(domain.get_attr(node));
      } else {
        const MetaTensors operands = operands_of(graph, node, copies);
        results.clear();
        if (node.is_call()) call_naming_node(domain, node, operands, results);
        for (const MetaTensor& result : results) tensors_.push_back(result);
      }
      ranges_[node] = {first, tensors_.size() - first};
    }
  }

  constexpr MetaTensors operator[](const AnyNode& node) const {
    return MetaTensors(tensors_).subspan(ranges_[node].first, ranges_[node].count);
  }

  constexpr void store_in(AnyGraph& graph) const {
    graph.set_metadata([&](AnyNode node) { return (*this)[node]; });
  }

 private:
  struct Range {
    std::size_t first = 0;
    std::size_t count = 0;
  };

  constexpr MetaTensors operands_of(const AnyGraph& graph, AnyNode node, std::vector<MetaTensor>& copies) const {
    const auto position_of = [&](Value value) {
      const AnyNode source = graph.node(value.node);
      const Range& made = ranges_[source];
      if (value.index >= made.count) fail_to_read(source, value.index);
      return made.first + value.index;
    };
    if (const auto row = row_of_operands(node.operands(), MetaTensors(tensors_), position_of)) return *row;
    const auto of_value = [&](Value value) -> const MetaTensor& { return tensors_[position_of(value)]; };
    gather_operands(node.operands(), copies, of_value, &wrapped_number);
    return copies;
  }

  NodeTable<Range> ranges_;
  std::vector<MetaTensor> tensors_;
};

}  // namespace detail

/// What each node of `graph` would give for `inputs`, one per placeholder, to be indexed by node. An error names its
/// node. A graph that was traced for certain sizes refuses others.
template <detail::FallbackRule Fallback = detail::NoFallback>
constexpr detail::Shapes infer_shapes(const AnyGraph& graph, const std::vector<MetaTensor>& inputs,
                                      Fallback fallback = {}) {
  detail::check_input_shapes(graph, graph.annotations().input_shapes, inputs);
  return {graph, inputs, MetaDomain(std::move(fallback))};
}

/// Gives every node its metadata for `inputs`. If that fails, the graph is unchanged.
template <detail::FallbackRule Fallback = detail::NoFallback>
constexpr void propagate_shapes(AnyGraph& graph, const std::vector<MetaTensor>& inputs, Fallback fallback = {}) {
  infer_shapes(graph, inputs, std::move(fallback)).store_in(graph);
}

/// Renews every node's metadata after edits, for the inputs that the placeholders have.
template <detail::FallbackRule Fallback = detail::NoFallback>
constexpr void propagate_shapes(AnyGraph& graph, Fallback fallback = {}) {
  propagate_shapes(graph, detail::input_metadata(graph), std::move(fallback));
}

}  // namespace metafx
