#pragma once

// Brings metadata up to date after edits that kept every value's sizes and dtype.

#include <algorithm>
#include <metafx/analysis/shapes.hpp>
#include <metafx/ir/any_graph.hpp>
#include <vector>

namespace metafx::detail {

// A call that no rule covers keeps its old results, so the core needs no fallback.
class RefreshDomain : public MetaDomain<> {
 public:
  explicit RefreshDomain(const AnyGraph& graph) : graph_(&graph) {}

  static bool has_rule(AnyNode node) {
    if (node.body() == nullptr) return !needs_fallback(node.op(), node.mode());
    return std::ranges::none_of(node.body()->calls,
                                [](const Body::Call& call) { return needs_fallback(call.op, call.mode); });
  }

  void call(AnyNode node, MetaTensors operands, std::vector<MetaTensor>& results) {
    if (has_rule(node)) return MetaDomain::call(node, operands, results);
    results.assign(node.outputs().begin(), node.outputs().end());
    for (MetaTensor& result : results) {
      if (!result.defined()) continue;
      const auto shared = std::ranges::find_if(node.operands(), [&](const Operand& operand) {
        const auto value = operand.value();
        return value && graph_->node(value->node).has_metadata() && graph_->metadata(operand).storage == result.storage;
      });
      const auto position = static_cast<std::size_t>(shared - node.operands().begin());
      result.storage = position < operands.size() ? operands[position].storage : renamed(result.storage);
    }
  }

 private:
  const AnyGraph* graph_;
};

// Does nothing if some node has neither a rule nor old results.
inline void refresh_metadata(AnyGraph& graph) {
  const auto is_known = [](AnyNode node) {
    return node.has_metadata() || (node.is_call() && RefreshDomain::has_rule(node));
  };
  if (!std::ranges::all_of(graph.all_nodes(), is_known)) return;
  Shapes(graph, input_metadata(graph), RefreshDomain(graph)).store_in(graph);
}

}  // namespace metafx::detail
