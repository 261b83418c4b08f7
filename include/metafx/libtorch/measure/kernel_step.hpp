#pragma once

#include <map>
#include <memory>
#include <metafx/libtorch/aten/aten_domain.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/measure/concrete_info.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

struct PreparedJoint;

}  // namespace detail

/// One step of a module, to be run kernel by kernel for observers: forward, the loss, backward and the optimizer. It
/// follows the module's plan, and frees each tensor when the real step would. The module is left as it is.
class KernelStep {
 public:
  /// The module's graph gets the shapes of `inputs`. They must be on the kind of device that `options` name.
  KernelStep(detail::AnyGraphModule& module, const std::vector<at::Tensor>& inputs, const StepOptions& options = {});

  /// The graph whose nodes the observers are given. Their origins are nodes of the module's graph.
  [[nodiscard]] const AnyGraph& joint() const;

  /// Runs the step. Its random kernels draw from the default generator, and what runs again draws anew.
  template <Observer<c10::IValue>... Observers>
  void run(Observers&... observers) const {
    detail::NestedObservers<Observers&...> nested{{observers...}};
    run_observed({[&](AnyNode node) { nested.before(node); },
                  [&](AnyNode node, std::span<const c10::IValue> results) { nested.after(node, results); }});
  }

  /// Runs the step to warm up, once for its memory and once for its times.
  template <Clock C = HostClock>
  [[nodiscard]] Timeline timeline(C clock = {}) const {
    NodeTimer timer(std::move(clock));
    return timeline(timer);
  }

  /// The same with a timer that keeps its events for the next time.
  template <Clock C>
  [[nodiscard]] Timeline timeline(NodeTimer<C>& timer) const {
    require<Error>(C::device == kind_, "a clock for ", C::device, " cannot time kernels on ", kind_);
    run(timer);
    timer.take();
    Timeline measured{joint(), {}, memory()};
    run(timer);
    measured.times = timer.take();
    return measured;
  }

 private:
  void bind(const std::map<NodeId, at::Tensor>& sources);
  void run_observed(const detail::AnyObserver& observer) const;
  [[nodiscard]] std::vector<NodeMemory> memory() const;

  Device kind_;
  at::Device device_;
  std::shared_ptr<const detail::PreparedJoint> prepared_;
  std::vector<c10::IValue> inputs_;
};

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/measure/kernel_step.ipp>
#endif
