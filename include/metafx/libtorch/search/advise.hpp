#pragma once

#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/what_if/advice.hpp>
#include <utility>

namespace metafx {

/// Simulates each change that could lower the peak of a step of `forward`, on top of those that are `given`.
template <class Ops>
Advice advise(const Graph<Ops>& forward, const StepOptions& options = {}, const WhatIf& given = {}) {
  return detail::advise(forward, options, given, [](AnyGraph graph, const StepOptions& step) {
    return detail::record_graph_step(std::move(graph), OpTable::of<Ops>(), step);
  });
}

}  // namespace metafx
