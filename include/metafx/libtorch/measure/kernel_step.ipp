#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/measure/kernel_step.hpp>
#endif

#include <ATen/ops/empty_strided.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/analysis/liveness.hpp>
#include <metafx/libtorch/measure/tensor_gauge.hpp>
#include <metafx/libtorch/module/joint_run.hpp>
#include <metafx/rewrite/aliases.hpp>
#include <metafx/support/compiled.hpp>
#include <set>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

namespace detail {

// Keeps tensors as long as autograd would. Observers read before it lets go.
class AutogradHolds {
 public:
  explicit AutogradHolds(const AnyGraph& joint) {
    for (const auto& [value, until] : joint.annotations().holds)
      holds_.emplace(value.node, std::pair(value.index, until));
  }

  void after(AnyNode node, std::span<const c10::IValue> results) {
    for (auto [hold, end] = holds_.equal_range(node.id()); hold != end; ++hold) {
      held_.emplace(hold->second.second, results[hold->second.first]);
    }
    held_.erase(node.id());
  }

 private:
  std::multimap<NodeId, std::pair<std::uint32_t, NodeId>> holds_;
  std::multimap<NodeId, c10::IValue> held_;
};

}  // namespace detail

METAFX_INLINE KernelStep::KernelStep(detail::AnyGraphModule& module, const std::vector<at::Tensor>& inputs,
                                     const StepOptions& options)
    : kind_(options.device.kind), device_(detail::real_device(kind_)) {
  module.specialize(detail::inputs_among(inputs));
  const std::optional<Plan>& plan = module.plan();
  if (plan) detail::check_plan_kernels(plan->options, kind_, options.autocast);
  const AnyGraph forward = plan ? detail::planned_forward(module.graph(), *plan) : module.graph();
  const auto* dropped = plan ? std::get_if<DroppedResults>(&plan->recomputation) : nullptr;
  prepared_ = std::make_shared<const detail::PreparedJoint>(forward, module.op_table(), options, dropped);

  auto input = inputs.begin();
  std::map<NodeId, at::Tensor> sources;
  for (const AnyNode node : forward.all_nodes()) {
    if (node.is<Placeholder>()) sources[node.id()] = *input++;
    if (node.is<GetAttr>() && !node.uses().empty()) sources[node.id()] = module.tensors().at(node.target());
  }
  bind(sources);
}

METAFX_INLINE const AnyGraph& KernelStep::joint() const { return prepared_->graph; }

// What the step would write is copied, and the rest of its state starts at zero.
METAFX_INLINE void KernelStep::bind(const std::map<NodeId, at::Tensor>& sources) {
  std::set<StorageId> written;
  for (const AnyNode kernel : joint().nodes()) {
    for (std::size_t place = 0; kernel.is_call() && place < kernel.operands().size(); ++place) {
      if (detail::writes_operand(kernel, place)) written.insert(joint().metadata(kernel.operands()[place]).storage);
    }
  }
  for (const AnyNode node : placeholders(joint())) {
    const MetaTensor& wanted = node.output();
    at::Tensor tensor = prepared_->constants.contains(node.id()) ? prepared_->constants.at(node.id()) : at::Tensor();
    if (node.origin() != NodeId::None) {
      tensor = sources.at(node.origin());
      require<Error>(tensor.device().type() == device_.type(), node.target(), " is on ", tensor.device(),
                     ", and the step is for ", kind_);
    }
    if (!tensor.defined() && node.uses().empty()) {
      inputs_.emplace_back();
      continue;
    }
    if (!tensor.defined()) {
      tensor = at::empty_strided(detail::to_aten(wanted.sizes), detail::to_aten(wanted.strides),
                                 at::TensorOptions(device_).dtype(to_scalar_type(wanted.dtype)))
                   .zero_();
    } else {
      tensor = written.contains(wanted.storage) ? tensor.detach().clone() : tensor.tensor_data();
    }
    inputs_.emplace_back(std::move(tensor));
  }
}

METAFX_INLINE void KernelStep::run_observed(const detail::AnyObserver& observer) const {
  const detail::BelowAutograd below_autograd(device_);
  detail::AutogradHolds holds(joint());
  const auto after = [&](AnyNode node, std::span<const c10::IValue> results) {
    observer.after(node, results);
    holds.after(node, results);
  };
  detail::JointRun steps(*prepared_, device_, {observer.on_before, after});
  for (const c10::IValue& input : inputs_) steps.step(input);
  for (std::size_t left = joint().size() - inputs_.size(); left > 0; --left) steps.step();
}

METAFX_INLINE std::vector<NodeMemory> KernelStep::memory() const {
  const Int resident = inputs_.empty() ? 0 : Liveness(joint()).live_bytes(*joint().all_nodes().begin());
  TensorMemory observer(kind_);
  run(observer);
  std::vector<NodeMemory> readings = observer.take();
  for (NodeMemory& reading : readings) {
    reading = {reading.node, reading.before + resident, reading.after + resident, reading.peak + resident};
  }
  return readings;
}

}  // namespace metafx
