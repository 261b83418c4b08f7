#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <metafx/ir/graph.hpp>
#include <metafx/libtorch/aten/arguments.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/step/step.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

/// Runs one step of `model(args...)` without data, and returns its graphs. Each `MetaArg`, `MetaTensor` or tensor among
/// `args` becomes an input, and the rest are passed as they are. The model is left untouched.
template <class Ops = DefaultOps, detail::PlainModel M, class... Args>
Step<Ops> capture_step(M&& model, const StepOptions& options, Args&&... args) {
  auto& root = detail::unwrap_model(model);
  const auto forward = [&](detail::InputMaker& maker) {
    const auto make_input = [&](const auto& tensor) { return maker.make_input(tensor); };
    return detail::call_with_inputs(root, make_input, args...);
  };
  return detail::record_model_step(OpTable::of<Ops>(), options, detail::inventory_of(root), forward)
      .template typed<Ops>();
}

/// Captures a training step of `model(args...)`.
template <class Ops = DefaultOps, detail::PlainModel M, class... Args>
  requires detail::NoneIs<StepOptions, Args...>
Step<Ops> capture_step(M&& model, Args&&... args) {
  return capture_step<Ops>(std::forward<M>(model), StepOptions{}, std::forward<Args>(args)...);
}

/// Runs one step of a forward graph without data. Its values are freed after their last use.
template <class Ops>
Step<Ops> capture_step(Graph<Ops> forward, const StepOptions& options = {}) {
  return detail::record_graph_step(std::move(forward), OpTable::of<Ops>(), options).template typed<Ops>();
}

/// The kernels of `model(args...).sum().backward()`, with a placeholder for each input and weight. Nothing is
/// allocated.
template <class Ops = DefaultOps, Model M, class... Args>
Graph<Ops> meta_trace(M&& model, Args&&... args) {
  if constexpr (detail::NoneIs<StepOptions, Args...>) {
    return capture_step<Ops>(std::forward<M>(model), StepOptions{.loss = Loss::Sum}, std::forward<Args>(args)...).joint;
  } else {
    return capture_step<Ops>(std::forward<M>(model), std::forward<Args>(args)...).joint;
  }
}

}  // namespace metafx
