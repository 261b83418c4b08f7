#pragma once

// A real training step, as a user would write it.

#include <torch/nn/module.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <functional>
#include <memory>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/capture/loss.hpp>
#include <metafx/measure/kernel_timing.hpp>
#include <metafx/measure/node_timer.hpp>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace metafx::detail {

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
    case Optimizer::AdamW8bit: fail("adamw-8bit is modelled, and cannot be run: torch::optim lacks it");
    default: return nullptr;
  }
}

// The steps that were measured before have warmed it up.
double median_seconds(const auto& step, at::Device device) {
  std::vector<double> seconds(3);
  for (double& taken : seconds) {
    wait_for(device);
    const HostClock::Mark start = HostClock::mark();
    step();
    wait_for(device);
    taken = HostClock::seconds_between(start, HostClock::mark());
  }
  return Samples::of(std::move(seconds)).median;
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

}  // namespace metafx::detail
