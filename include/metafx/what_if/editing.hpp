#pragma once

// What the changes share.

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/sharding/model_blocks.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// Gives each source what `change` makes of its tensor, and each call the results that follow. A step runs the graph
// anyway, so a call that has no rule keeps what it has.
void renew_results(AnyGraph& graph, const auto& change) {
  std::vector<MetaTensor> operands;
  std::vector<MetaTensor> results;
  std::vector<MetaTensor> by_rule;
  graph.set_metadata([&](AnyNode node) -> MetaTensors {
    results.assign(node.outputs().begin(), node.outputs().end());
    if (node.role()) change(node, results.front());
    if (!node.is_call()) return results;
    graph.gather_metadata(node.op_operands(), operands);
    const bool has_gradient = node.mode().grad_enabled && std::ranges::any_of(operands, &MetaTensor::requires_grad);
    for (MetaTensor& result : results) result.requires_grad = has_gradient && is_inexact(result.dtype);
    if (!node.op().is_typed() || node.mode().autocast) return results;
    try {
      node.op().infer(operands, by_rule, node.mode().grad_enabled);
    } catch (const ShapeError&) {
      return results;
    }
    for (std::size_t index = 0; index < std::min(results.size(), by_rule.size()); ++index) {
      by_rule[index].storage = results[index].storage;
      results[index] = by_rule[index];
    }
    return results;
  });
}

inline void renew_results(AnyGraph& graph) {
  renew_results(graph, [](AnyNode /*source*/, MetaTensor& /*tensor*/) {});
}

// Erases the maker of `operand` if nothing reads it any more, and in turn what only that has read.
inline void erase_unread(AnyGraph& graph, const Operand& operand) {
  for (std::vector pending{operand}; !pending.empty();) {
    const std::optional<Value> value = pending.back().value();
    pending.pop_back();
    if (!value || !graph.contains(value->node)) continue;
    const AnyNode node = graph.node(value->node);
    const auto only_checks = [&](Use use) {
      return graph.node(use.user).is_call() && graph.node(use.user).outputs().empty();
    };
    if (!node.is_call() || node.op().effects().writes != 0 || !std::ranges::all_of(node.uses(), only_checks)) continue;
    while (!node.uses().empty()) graph.erase(node.uses().back().user);
    pending.insert(pending.end(), node.operands().begin(), node.operands().end());
    graph.erase(node.id());
  }
}

// Adds calls beside one of the graph's, in its module, its mode and its region.
class CallsBeside {
 public:
  CallsBeside(AnyGraph& graph, AnyNode node)
      : graph_(&graph),
        options_{.module = node.module(), .mode = node.mode(), .region = node.region(), .source = node.source()} {}

  NodeOptions& options() { return options_; }

  Value operator()(const AnyOp& op, std::vector<Operand> operands) const {
    operands.resize(op.padded_count(operands.size()));
    std::vector<MetaTensor> given;
    graph_->gather_metadata(operands, given);
    return {graph_->add(CallFunction{}, op, std::move(operands), infer(op, given), options_)};
  }

 private:
  AnyGraph* graph_;
  NodeOptions options_;
};

// A linear layer. Transformers' `Conv1D` is one with a transposed weight.
struct Projection {
  NodeId call;
  Value input;
  Value weight;
  Operand bias;
  bool is_transposed;
  std::string path;

  [[nodiscard]] Int inputs(const AnyGraph& graph) const { return graph.metadata(input).size(-1); }
  [[nodiscard]] Int outputs(const AnyGraph& graph) const { return graph.node(call).output().size(-1); }
};

inline std::optional<Projection> projection_at(const AnyGraph& graph, AnyNode call) {
  const bool is_transposed = call.is<ops::Addmm>();
  if (!is_transposed && !call.is<ops::Linear>()) return std::nullopt;
  const std::span operands = call.operands();
  const Value weight = *operands[is_transposed ? 2 : 1].value();
  const AnyNode source = graph.node(weight.node);
  if (source.role() != Role::Parameter || source.output().dim() != 2) return std::nullopt;
  return Projection{call.id(),     *operands[is_transposed ? 1 : 0].value(),
                    weight,        operands[is_transposed ? 0 : 2],
                    is_transposed, std::string(before_last(source.target(), "."))};
}

// Unless `with_head`, a last one outside the model's blocks is left out, as Transformers and PEFT leave it.
inline std::vector<Projection> projections_of(const AnyGraph& graph, bool with_head) {
  std::vector<Projection> found;
  for (const AnyNode node : graph.nodes()) {
    if (std::optional<Projection> layer = projection_at(graph, node)) found.push_back(*std::move(layer));
  }
  if (!with_head && found.size() > 1 && !ModelBlocks(graph).block_of(graph.node(found.back().call).module()))
    found.pop_back();
  require<Error>(!found.empty(),
                 "the model has no linear layers: if it was exported with decompositions, export it without");
  return found;
}

}  // namespace metafx::detail
