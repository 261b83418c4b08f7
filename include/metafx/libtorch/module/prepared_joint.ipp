#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/module/prepared_joint.hpp>
#endif

#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <metafx/support/compiled.hpp>
#include <utility>

namespace metafx::detail {

METAFX_INLINE PreparedJoint::PreparedJoint(const AnyGraph& forward, const OpTable& table, const StepOptions& options,
                                           const DroppedResults* dropped, OutputGradients* output_gradients) {
  const AutocastScope as_the_options_say(at::kCPU, std::nullopt);
  RecordedJoint recorded = record_joint(forward, table, options, output_gradients);
  graph =
      dropped != nullptr ? rematerialize(forward, Activations(recorded.graph), *dropped) : std::move(recorded.graph);
  constants = std::move(recorded.constants);
  require<Error>(runs_kernel_by_kernel(graph),
                 "the step cannot run kernel by kernel: it depends on data, has an LSTM, or has an operator that works "
                 "behind the dispatcher");
  calls.resize(graph.id_limit());
  for (const AnyNode node : graph.nodes()) {
    if (node.is_call()) calls[to_index(node.id())] = prepare_call(node.op(), node.operands());
  }
}

}  // namespace metafx::detail
