#pragma once

// The ways to record a run without data, over any op set and any type of model.

#include <c10/util/FunctionRef.h>

#include <map>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/libtorch/capture/input_maker.hpp>
#include <metafx/libtorch/capture/output_gradients.hpp>
#include <metafx/op/op_table.hpp>
#include <metafx/step/step.hpp>
#include <metafx/trace/policy.hpp>
#include <span>

namespace metafx::detail {

// A forward graph with the tensors that it reads.
struct Capture {
  AnyGraph graph;
  NamedTensors attributes;
};

struct RecordedJoint {
  AnyGraph graph;
  // The tensors that operators made for themselves, by placeholder.
  std::map<NodeId, at::Tensor> constants;
};

// One step of a model. `forward` makes its inputs, and calls it. It is called again if cross-entropy is to be tried
// too, or if it needs the values of its inputs.
AnyStep record_model_step(const OpTable& table, const StepOptions& options, const Inventory& inventory,
                          c10::function_ref<Flattened(InputMaker&)> forward);

// One step of a forward graph.
AnyStep record_graph_step(AnyGraph forward, const OpTable& table, const StepOptions& options);

// Only the kernels of that step, to be analysed.
AnyGraph record_kernels(const AnyGraph& forward, const OpTable& table, const StepOptions& options);

// The same, to be run. With `output_gradients` it has no loss, and backward starts from those. They are those
// of the rank at `tensor_rank` on the axis `tp`.
RecordedJoint record_joint(const AnyGraph& forward, const OpTable& table, const StepOptions& options,
                           OutputGradients* output_gradients = nullptr, Int tensor_rank = 0);

// Only the calls of a model, for a graph that is to run.
Capture record_forward(const OpTable& table, const TraceOptions& options, const Inventory& inventory,
                       std::span<const MetaArg> inputs, c10::function_ref<Flattened(const Tensors&)> forward);

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/libtorch/capture/recording.ipp>
#endif
