#pragma once

#include <functional>
#include <metafx/analysis/cost.hpp>
#include <metafx/op/op_table.hpp>
#include <vector>

namespace metafx::detail::pt2 {

struct KnownCost {
  Cost cost{};
  bool is_complete = true;
};

inline KnownCost known_cost(const AnyGraph& graph) {
  const auto costs = node_costs(graph);
  KnownCost known;
  for (const AnyNode node : graph.nodes()) {
    known.cost += costs[node].value_or(Cost{});
    known.is_complete = known.is_complete && costs[node].has_value();
  }
  return known;
}

struct ImportOptions {
  const OpTable* table = nullptr;
  std::function<void(const AnyOp&, Mode, MetaTensors, std::vector<MetaTensor>&)> fallback{};
  bool is_to_run = false;
  // Weighs the branches of a `torch.cond`.
  std::function<KnownCost(const AnyGraph&)> cost_of_branch = &known_cost;
};

}  // namespace metafx::detail::pt2
