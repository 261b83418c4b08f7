#pragma once

#include <concepts>
#include <metafx/analysis/summarize.hpp>
#include <metafx/libtorch/capture.hpp>
#include <type_traits>
#include <utility>

namespace metafx {

/// The shapes, FLOPs and memory of one step of `model(args...)`, with arguments as for `capture_step`.
template <class Ops = DefaultOps, Model M, class... Args>
Profile profile(M&& model, StepOptions options, Args&&... args) {
  return summarize(capture_step<Ops>(std::forward<M>(model), options, std::forward<Args>(args)...));
}

/// Profiles a training step: `std::cout << profile(model, meta({32, 3, 224, 224}));`.
template <class Ops = DefaultOps, Model M, class... Args>
  requires(!(std::same_as<std::remove_cvref_t<Args>, StepOptions> || ...))
Profile profile(M&& model, Args&&... args) {
  return summarize(capture_step<Ops>(std::forward<M>(model), std::forward<Args>(args)...));
}

/// Profiles one step of a forward graph, such as `import_graph` gives.
template <class Ops>
Profile profile(Graph<Ops> forward, StepOptions options = {}) {
  return summarize(capture_step(std::move(forward), options));
}

}  // namespace metafx
