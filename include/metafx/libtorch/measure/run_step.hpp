#pragma once

#include <ATen/ops/linalg_vector_norm.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <cmath>
#include <functional>
#include <memory>
#include <metafx/libtorch/capture/loss.hpp>
#include <metafx/libtorch/measure/peak_meter.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/measure/measurement.hpp>
#include <metafx/measure/node_timer.hpp>
#include <metafx/step/step.hpp>
#include <set>
#include <vector>

namespace metafx {
namespace detail {

inline Int resident_bytes(const AnyGraph& graph, const NamedTensors& attributes, Tensors tensors,
                          at::DeviceType device = at::kCPU) {
  for (const AnyNode node : graph.all_nodes()) {
    if (node.is<GetAttr>() && !node.uses().empty()) tensors.push_back(attributes.at(node.target()));
  }
  std::set<const c10::StorageImpl*> seen;
  Int bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    require<Error>(tensor.device().type() == device, "the step is for ", device, ", and a tensor is on ",
                   tensor.device());
    if (seen.insert(tensor.storage().unsafeGetStorageImpl()).second)
      bytes += static_cast<Int>(tensor.storage().nbytes());
  }
  return bytes;
}

// Tied parameters have several names.
inline Tensors distinct_parameters(const torch::nn::Module& module) {
  std::set<const c10::TensorImpl*> seen;
  Tensors parameters = module.parameters();
  std::erase_if(parameters,
                [&](const at::Tensor& parameter) { return !seen.insert(parameter.unsafeGetTensorImpl()).second; });
  return parameters;
}

// Its learning rate is zero, so it leaves the parameters as they are.
inline std::unique_ptr<torch::optim::Optimizer> make_optimizer(Tensors parameters, Optimizer kind) {
  namespace optim = torch::optim;
  switch (kind) {
    case Optimizer::Sgd: return std::make_unique<optim::SGD>(std::move(parameters), optim::SGDOptions(0));
    case Optimizer::Momentum:
      return std::make_unique<optim::SGD>(std::move(parameters), optim::SGDOptions(0).momentum(0.9));
    case Optimizer::Adam: return std::make_unique<optim::Adam>(std::move(parameters), optim::AdamOptions(0));
    case Optimizer::AdamW: return std::make_unique<optim::AdamW>(std::move(parameters), optim::AdamWOptions(0));
    default: return nullptr;
  }
}

// The loop that a user would write.
class TrainingLoop {
 public:
  TrainingLoop(torch::nn::Module& module, std::function<Tensors()> forward, const StepOptions& options,
               at::Device device)
      : module_(&module),
        forward_(std::move(forward)),
        options_(&options),
        device_(device),
        optimizer_(make_optimizer(distinct_parameters(module), options.optimizer)) {}

  // These are called around the forward and loss of each batch.
  std::function<void()> before_forward = [] {};
  std::function<void()> after_forward = [] {};

  void step() {
    module_->zero_grad(true);
    for (Int batch = 0; batch < options_->accumulation; ++batch) run_batch();
    if (optimizer_) optimizer_->step();
  }

  // The last loss or, if there was no backward, the outputs.
  [[nodiscard]] const Tensors& results() const { return results_; }

 private:
  void run_batch() {
    results_.clear();
    before_forward();
    std::optional<StepAutocast> autocast;
    if (options_->autocast) autocast.emplace(device_.type(), *options_->autocast);
    results_ = forward_();
    const auto make_target = [&](const MetaTensor& wanted) {
      if (!target_.defined()) target_ = at::zeros(to_aten(wanted.sizes), at::TensorOptions(device_).dtype(at::kLong));
      return target_;
    };
    const at::Tensor loss = options_->inference ? at::Tensor() : loss_of(results_, options_->loss, make_target);
    autocast.reset();
    if (!loss.defined()) return;
    if (!options_->keep_outputs) results_.clear();
    after_forward();
    loss.backward();
    results_ = {loss.tensor_data()};
  }

  torch::nn::Module* module_;
  std::function<Tensors()> forward_;
  const StepOptions* options_;
  at::Device device_;
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
  at::Tensor target_;
  Tensors results_;
};

inline void measure_steps(TrainingLoop& loop, int steps, Device device, Measurement& measured) {
  const PeakMeter meter([&](std::string_view name) { measured.kernels.emplace_back(after_last(name, "aten::")); },
                        device);
  Int before = 0;
  loop.before_forward = [&] {
    measured.kernels.clear();
    before = meter.bytes();
  };
  loop.after_forward = [&] { measured.saved_bytes = meter.bytes() - before; };
  for (int step = 0; step < steps; ++step) loop.step();
  loop.before_forward = loop.after_forward = [] {};
  measured.peak_bytes += meter.peak_bytes();
}

inline void measure_on_gpu(TrainingLoop& loop, at::Device device, Measurement& measured) {
  at::getDeviceAllocator(device.type())->emptyCache();
  TensorGauge(Device::CUDA).reset_peak();
  measure_steps(loop, 2, Device::CUDA, measured);
  measured.allocated_bytes = gpu_statistics(device).allocated_bytes[0].peak;
  measured.reserved_bytes = gpu_statistics(device).reserved_bytes[0].peak;
  wait_for(device);
  const HostClock::Mark start = HostClock::mark();
  loop.step();
  wait_for(device);
  measured.seconds = HostClock::seconds_between(start, HostClock::mark());
}

inline double gradient_norm(const torch::nn::Module& module) {
  double squares = 0;
  for (const at::Tensor& parameter : distinct_parameters(module)) {
    if (!parameter.grad().defined()) continue;
    const at::ScalarType wide = parameter.is_complex() ? at::kComplexDouble : at::kDouble;
    squares += std::pow(at::linalg_vector_norm(parameter.grad(), 2, std::nullopt, false, wide).item<double>(), 2);
  }
  return std::sqrt(squares);
}

}  // namespace detail

/// Runs the step that `profile` predicts, and measures it. The module and the inputs must be on the kind of device that
/// `options` name. It replaces the parameters' gradients, and leaves their values. With an optimizer or on a GPU it
/// takes further steps. On the CPU, it is the process's allocator while it runs.
template <class Ops>
Measurement run_step(GraphModule<Ops>& module, const std::vector<at::Tensor>& inputs, const StepOptions& options = {}) {
  detail::check_options(options);
  const at::Device device = detail::real_device(options.device.kind);
  require<Error>(!options.foreach && !options.master_weights && options.zero.stage == 0,
                 "foreach, master weights and ZeRO are modelled, and cannot be run: torch::optim has none of them");
  const at::AutoGradMode grad_mode(!options.inference);
  module.zero_grad(true);
  const auto resident = [&] { return detail::resident_bytes(module.graph(), module.tensors(), inputs, device.type()); };
  if (module.has_graph()) resident();  // it checks the devices
  detail::TrainingLoop loop(module, [&] { return module.template forward<detail::Tensors>(inputs); }, options, device);
  Measurement measured;
  if (device.is_cuda()) {
    detail::measure_on_gpu(loop, device, measured);
  } else {
    detail::measure_steps(loop, options.optimizer == Optimizer::None ? 1 : 2, Device::CPU, measured);
  }
  measured.peak_bytes += resident();
  const at::Tensor loss = detail::sum_of(loop.results(), &at::TensorBase::is_floating_point);
  if (loss.defined()) measured.loss = loss.item<double>();
  if (!options.inference) measured.gradient_norm = detail::gradient_norm(module);
  return measured;
}

}  // namespace metafx
