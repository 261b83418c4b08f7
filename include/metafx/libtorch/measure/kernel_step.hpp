#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <metafx/libtorch/measure/tensor_gauge.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/libtorch/module/prepared_joint.hpp>
#include <metafx/measure/concrete_info.hpp>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace metafx {

/// One step of a module, to be run kernel by kernel for observers: forward, the loss, backward and the optimizer. It
/// follows the module's plan, and frees each tensor when the real step would. The module is left as it is.
class KernelStep {
 public:
  /// The module's graph gets the shapes of `inputs`. They must be on the kind of device that `options` name.
  template <class Ops>
  KernelStep(GraphModule<Ops>& module, const std::vector<at::Tensor>& inputs, const StepOptions& options = {})
      : kind_(options.device.kind), device_(detail::real_device(kind_)) {
    module.propagate_shapes(inputs);
    if (module.plan()) detail::check_plan(*module.plan(), module.graph());
    const AnyGraph forward = module.plan() ? detail::planned_forward(module.graph(), *module.plan()) : module.graph();
    const auto constants = capture(forward, OpTable::of<Ops>(), options, module.plan());
    calls_ = detail::prepare_kernels(joint_);
    auto input = inputs.begin();
    std::map<NodeId, at::Tensor> sources;
    for (const AnyNode node : forward.all_nodes()) {
      if (node.is<Placeholder>()) sources[node.id()] = *input++;
      if (node.is<GetAttr>() && !node.uses().empty()) sources[node.id()] = module.tensors().at(node.target());
    }
    bind(sources, constants);
  }

  /// The graph whose nodes the observers are given. Their origins are nodes of the module's graph.
  [[nodiscard]] const AnyGraph& joint() const { return joint_; }

  /// Runs the step. Its random kernels draw from the default generator, and what runs again draws anew.
  template <Observer<c10::IValue>... Observers>
  void run(Observers&... observers) const {
    const detail::Unrecorded unrecorded(device_);
    Interpreter(Kernels{{}, this}, Holder(joint_), std::ref(observers)...).run(joint_, inputs_);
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
    Timeline measured{joint_, {}, memory()};
    run(timer);
    measured.times = timer.take();
    return measured;
  }

 private:
  struct Kernels : detail::JointDomain {
    void call(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) const {
      step->calls_[detail::to_index(node.id())]->run_flat(operands, step->device_, results);
    }
    const KernelStep* step;
  };

  // Keeps tensors as long as autograd would. It is the outermost observer, so the others read before it lets go.
  class Holder {
   public:
    explicit Holder(const AnyGraph& joint) {
      for (const auto& [value, until] : joint.annotations().holds)
        holds_.emplace(value.node, std::pair(value.index, until));
    }
    void before(AnyNode /*node*/) {}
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

  std::map<NodeId, at::Tensor> capture(const AnyGraph& forward, const OpTable& table, const StepOptions& options,
                                       const std::optional<Plan>& plan) {
    const detail::AutocastScope as_the_options_say(at::kCPU, std::nullopt);
    detail::JointRecorder recorder(table, options);
    joint_ = detail::record_joint(forward, recorder);
    if (const auto* dropped = plan ? std::get_if<DroppedResults>(&plan->recomputation) : nullptr) {
      joint_ = detail::rematerialize(forward, joint_, *dropped);
    }
    require<Error>(
        detail::runs_kernel_by_kernel(joint_),
        "the step cannot run kernel by kernel: it depends on data, has an LSTM, or has an operator that works "
        "behind the dispatcher");
    return recorder.take_constants();
  }

  // What the step would write is copied, and the rest of its state starts at zero.
  void bind(const std::map<NodeId, at::Tensor>& sources, const std::map<NodeId, at::Tensor>& constants) {
    std::set<StorageId> written;
    for (const AnyNode kernel : joint_.nodes()) {
      for (std::size_t place = 0; kernel.is_call() && place < kernel.operands().size(); ++place) {
        if (detail::writes_operand(kernel, place)) written.insert(joint_.metadata(kernel.operands()[place]).storage);
      }
    }
    for (const AnyNode node : placeholders(joint_)) {
      const MetaTensor& wanted = node.output();
      at::Tensor tensor = constants.contains(node.id()) ? constants.at(node.id()) : at::Tensor();
      if (node.origin() != NodeId::None) {
        tensor = sources.at(node.origin());
        require<Error>(tensor.device().type() == device_.type(), node.target(), " is on ", tensor.device(),
                       ", and the step is for ", kind_);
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

  [[nodiscard]] std::vector<NodeMemory> memory() const {
    const Int resident = inputs_.empty() ? 0 : Liveness(joint_).live_bytes(*joint_.all_nodes().begin());
    TensorMemory observer(kind_);
    run(observer);
    std::vector<NodeMemory> readings = observer.take();
    for (NodeMemory& reading : readings) {
      reading = {reading.node, reading.before + resident, reading.after + resident, reading.peak + resident};
    }
    return readings;
  }

  Device kind_;
  at::Device device_;
  AnyGraph joint_;
  std::vector<std::optional<detail::PreparedCall>> calls_;
  std::vector<c10::IValue> inputs_;
};

}  // namespace metafx
