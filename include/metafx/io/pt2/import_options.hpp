#pragma once

#include <functional>
#include <metafx/analysis/cost.hpp>
#include <metafx/op/op_table.hpp>
#include <string>
#include <vector>

namespace metafx::detail::pt2 {

// What tells the cases of a program apart, the most important first.
using Figures = std::vector<Count>;

inline Figures forward_figures(const AnyGraph& graph) {
  const auto costs = node_costs(graph);
  Cost known;
  for (const AnyNode node : graph.nodes()) known += costs[node].value_or(Cost{});
  return {known.flops, known.bytes_moved};
}

struct ImportOptions {
  const OpTable* table = nullptr;
  std::function<void(const AnyOp&, Mode, MetaTensors, std::vector<MetaTensor>&)> fallback{};
  bool is_to_run = false;
  std::function<Figures(const AnyGraph&)> weigh = &forward_figures;
  // These two need LibTorch. The first gives the names in an operator's schema, or none if it is not known.
  std::function<std::vector<std::string>(const Opaque&)> argument_names{};
  std::function<void(AnyGraph&)> lower_transforms{};
};

}  // namespace metafx::detail::pt2
