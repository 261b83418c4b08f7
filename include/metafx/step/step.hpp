#pragma once

#include <metafx/ir/graph.hpp>
#include <metafx/step/step_options.hpp>

namespace metafx {

/// One step of a model at two levels.
template <class Ops = DefaultOps>
struct Step {
  /// The calls that the model makes, such as `conv2d`.
  Graph<Ops> forward;
  /// The kernels that run, forward and backward. It returns the loss and then the gradients or, if there is no
  /// backward, the model's outputs.
  Graph<Ops> joint;
  StepOptions options{};
};

}  // namespace metafx
