#pragma once

#include <concepts>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/libtorch/search/own_errors.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/sizes/symbolic_step.hpp>
#include <utility>
#include <vector>

namespace metafx {

/// The step of the model whose forward graph is `graph_for(sizes)`, with a symbol for each of `ranges`. It keeps
/// `graph_for`.
template <class Ops = DefaultOps, std::invocable<const Dims&> GraphFor>
SymbolicStep symbolic_step(GraphFor graph_for, std::vector<SizeRange> ranges, const StepOptions& options = {}) {
  const auto capture = [](AnyGraph forward, const StepOptions& step) {
    return detail::record_graph_step(std::move(forward), OpTable::of<Ops>(), step);
  };
  const auto typed_graph_for = [own = std::move(graph_for)](const Dims& sizes) mutable {
    return detail::with_own_errors([&]() -> Graph<Ops> { return own(sizes); });
  };
  return {typed_graph_for, capture, options, std::move(ranges)};
}

}  // namespace metafx
