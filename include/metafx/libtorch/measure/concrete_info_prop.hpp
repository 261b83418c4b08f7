#pragma once

#include <metafx/libtorch/measure/kernel_step.hpp>
#include <tuple>
#include <utility>

namespace metafx {

/// The measured twin of `MetaInfoProp`: `ConcreteInfoProp(gm).run(x)[node].bwd_time`. On a GPU, pass that device in the
/// options, and a `CudaEventClock<TorchStream>`. It runs the step three times: to warm up, for memory and for time.
template <class Ops = DefaultOps, Clock C = HostClock>
class ConcreteInfoProp {
 public:
  explicit ConcreteInfoProp(GraphModule<Ops>& module, StepOptions options = {}, C clock = {})
      : module_(&module), options_(std::move(options)), timer_(std::move(clock)) {}

  /// Takes real inputs, as `forward` does. The graph gets their shapes.
  template <detail::RunArgument... Args>
  ConcreteInfo run(const Args&... args) {
    const KernelStep step(*module_, detail::flatten_tensors(std::tie(args...)).tensors, options_);
    return {module_->graph(), step.timeline(timer_)};
  }

  /// The same as `run`.
  template <detail::RunArgument... Args>
  ConcreteInfo propagate(const Args&... args) {
    return run(args...);
  }

 private:
  GraphModule<Ops>* module_;
  StepOptions options_;
  NodeTimer<C> timer_;
};

}  // namespace metafx
