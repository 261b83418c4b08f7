#pragma once

#include <concepts>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/libtorch/search/own_errors.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/search/search.hpp>

namespace metafx {

/// The quickest layouts for training the model whose forward graph for a batch is `graph_for(batch)`. That throws an
/// `Error` for a batch that the model does not take. If no layout fits, this throws a `BudgetError`.
template <class Ops = DefaultOps, std::invocable<Int> GraphFor>
Search search_layouts(GraphFor&& graph_for, const StepOptions& step, const SearchOptions& options) {
  const auto capture = [](const AnyGraph& graph, const StepOptions& of_layout) {
    return detail::record_kernels(graph, OpTable::of<Ops>(), of_layout);
  };
  const auto typed_graph_for = [&](Int batch) {
    return detail::with_own_errors([&]() -> Graph<Ops> { return graph_for(batch); });
  };
  return detail::search_layouts(typed_graph_for, capture, step, options);
}

}  // namespace metafx
