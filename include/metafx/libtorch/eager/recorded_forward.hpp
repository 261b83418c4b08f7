#pragma once

#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/profile/summarize.hpp>
#include <utility>

namespace metafx::detail {

// The calls of an eager step as a graph that can be run again without data. They do not show a backward that the
// program has written itself, so the graph must prove to do the same work.
inline AnyGraph recorded_forward(AnyStep step, const OpTable& table) {
  const ForwardBackward flops = summarize(step).flops;
  AnyGraph forward = std::move(step.forward);
  forward.annotations().is_eager = false;
  forward.annotations().holds.clear();
  const AnyGraph joint = record_kernels(forward, table, step.options);
  require<Error>(
      summarize({forward, joint, step.options}).flops == flops,
      "the model's calls do other work when they are run again, as they do with a custom autograd function or "
      "a reentrant checkpoint: leave those out, or simulate each layout with metafx.simulate");
  return forward;
}

}  // namespace metafx::detail
