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

namespace detail {

// A step over any op set, for code that names no op.
struct AnyStep {
  AnyGraph forward;
  AnyGraph joint;
  StepOptions options;

  template <class Ops>
  Step<Ops> typed() && {
    return {Graph<Ops>(std::move(forward)), Graph<Ops>(std::move(joint)), std::move(options)};
  }
};

// Refers to any step, as a span does to any array.
struct StepView {
  template <class Ops>
  StepView(const Step<Ops>& step) : StepView(step.forward, step.joint, step.options) {}
  StepView(const AnyStep& step) : StepView(step.forward, step.joint, step.options) {}
  StepView(const AnyGraph& forward_graph, const AnyGraph& joint_graph, const StepOptions& step_options)
      : forward(&forward_graph), joint(&joint_graph), options(&step_options) {}

  const AnyGraph* forward;
  const AnyGraph* joint;
  const StepOptions* options;
};

}  // namespace detail

}  // namespace metafx
