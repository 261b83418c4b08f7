#pragma once

#include <map>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/capture/output_gradients.hpp>
#include <metafx/op/op_table.hpp>
#include <metafx/plan/recomputation.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <vector>

namespace metafx::detail {

// The joint graph of a step, made ready to run kernel by kernel.
struct PreparedJoint {
  // The `dropped` results, if any, are made again in backward. `output_gradients` are as for `record_joint`.
  PreparedJoint(const AnyGraph& forward, const OpTable& table, const StepOptions& options,
                const DroppedResults* dropped, OutputGradients* output_gradients = nullptr);

  AnyGraph graph;
  // The tensors that operators made for themselves, by placeholder.
  std::map<NodeId, at::Tensor> constants;
  // By node.
  std::vector<std::optional<PreparedCall>> calls;
};

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/libtorch/module/prepared_joint.ipp>
#endif
