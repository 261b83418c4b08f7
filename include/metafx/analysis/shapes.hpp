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
template <FallbackRule Fallback = NoFallback>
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

/// The results of every node of a graph, for some inputs. It is an observer that records them.
class Shapes {
 public:
  constexpr explicit Shapes(const AnyGraph& graph) : ranges_(graph) { tensors_.reserve(graph.size()); }

  /// Runs `graph` in a domain of meta tensors. Unlike an `Interpreter`, it keeps each result only once.
  template <Domain D>
  constexpr Shapes(const AnyGraph& graph, MetaTensors inputs, D domain) : Shapes(graph) {
    static_cast<void>(graph.results());
    detail::check_input_count(graph, inputs.size());
    std::vector<MetaTensor> copies;
    std::vector<MetaTensor> results;
    for (const MetaTensor* input = inputs.data(); const AnyNode node : graph.all_nodes()) {
      if (node.role()) {
        ranges_[node] = {tensors_.size(), 1};
        node.is<GetAttr>() ? tensors_.push_back(domain.get_attr(node))
                           : tensors_.push_back(domain.placeholder(node, *input++));
        continue;
      }
      const MetaTensors operands = gather(graph, node.operands(), copies);
      results.clear();
      if (node.is_call()) detail::call_naming_node(domain, node, operands, results);
      after(node, results);
    }
  }

  constexpr MetaTensors operator[](const AnyNode& node) const {
    return MetaTensors(tensors_).subspan(ranges_[node].first, ranges_[node].count);
  }

  constexpr void before(AnyNode /*node*/) {}
  constexpr void after(AnyNode node, MetaTensors results) {
    ranges_[node] = {tensors_.size(), results.size()};
    for (const MetaTensor& result : results) tensors_.push_back(result);
  }

 private:
  struct Range {
    std::size_t first = 0;
    std::size_t count = 0;
  };

  [[nodiscard]] constexpr std::size_t position_of(const AnyGraph& graph, Value value) const {
    const AnyNode source = graph.node(value.node);
    const Range& made = ranges_[source];
    if (value.index >= made.count) detail::fail_to_read(source, value.index);
    return made.first + value.index;
  }

  // A layer's input and weights mostly lie in a row already, and then none is copied.
  constexpr MetaTensors gather(const AnyGraph& graph, std::span<const Operand> operands,
                               std::vector<MetaTensor>& copies) const {
    Range row;
    for (const Operand& operand : operands) {
      const auto value = operand.value();
      if (!value) break;
      const std::size_t position = position_of(graph, *value);
      if (row.count == 0) row.first = position;
      if (position != row.first + row.count) break;
      ++row.count;
    }
    const MetaTensors in_place = MetaTensors(tensors_).subspan(row.first, row.count);
    if (row.count == operands.size()) return in_place;
    copies.assign(in_place.begin(), in_place.end());
    for (const Operand& operand : operands.subspan(row.count)) {
      const auto value = operand.value();
      value ? copies.push_back(tensors_[position_of(graph, *value)]) : copies.push_back(graph.metadata(operand));
    }
    return copies;
  }

  NodeTable<Range> ranges_;
  std::vector<MetaTensor> tensors_;
};

/// What each node of `graph` would give for `inputs`, one per placeholder. An error names its node.
/// A graph that was traced for certain sizes refuses others.
template <FallbackRule Fallback = NoFallback>
constexpr Shapes infer_shapes(const AnyGraph& graph, const std::vector<MetaTensor>& inputs, Fallback fallback = {}) {
  detail::check_input_shapes(graph, graph.annotations().input_shapes, inputs);
  return {graph, inputs, MetaDomain(std::move(fallback))};
}

/// Gives every node its metadata for `inputs`. If that fails, the graph is unchanged.
template <FallbackRule Fallback = NoFallback>
constexpr void propagate_shapes(AnyGraph& graph, const std::vector<MetaTensor>& inputs, Fallback fallback = {}) {
  const Shapes shapes = infer_shapes(graph, inputs, std::move(fallback));
  graph.set_metadata([&](AnyNode node) { return shapes[node]; });
}

/// Renews every node's metadata after edits, for the inputs that the placeholders have.
template <FallbackRule Fallback = NoFallback>
constexpr void propagate_shapes(AnyGraph& graph, Fallback fallback = {}) {
  propagate_shapes(graph, detail::input_metadata(graph), std::move(fallback));
}

}  // namespace metafx
