#pragma once

#include <ATen/ops/linalg_vector_norm.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <cmath>
#include <functional>
#include <memory>
#include <metafx/analysis/measurement.hpp>
#include <metafx/analysis/step.hpp>
#include <metafx/libtorch/graph_module.hpp>
#include <metafx/libtorch/loss.hpp>
#include <metafx/libtorch/peak_meter.hpp>
#include <set>
#include <vector>

namespace metafx {
namespace detail {

inline Int resident_bytes(const AnyGraph& graph, const NamedTensors& attributes, Tensors tensors) {
  for (const AnyNode node : graph.all_nodes()) {
    if (node.is<GetAttr>() && !node.uses().empty()) tensors.push_back(attributes.at(node.target()));
  }
  std::set<const c10::StorageImpl*> seen;
  Int bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    require<Error>(tensor.is_cpu(), "memory is measured only on the CPU, and a tensor is on ", tensor.device());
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

// Forward, the loss and backward. Returns the loss or, if there is no backward, the outputs.
inline Tensors run_batch(const std::function<Tensors()>& forward, const StepOptions& options, at::Tensor& target) {
  std::optional<StepAutocast> autocast;
  if (options.autocast) autocast.emplace(at::kCPU, *options.autocast);
  Tensors outputs = forward();
  const auto make_target = [&](const MetaTensor& wanted) {
    return target.defined() ? target : target = at::zeros(to_aten(wanted.sizes), at::kLong);
  };
  const at::Tensor loss = options.inference ? at::Tensor() : loss_of(outputs, options.loss, make_target);
  autocast.reset();
  if (!loss.defined()) return outputs;
  if (!options.keep_outputs) outputs.clear();
  loss.backward();
  return {loss.detach()};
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

/// Runs the step that `profile` predicts, on the CPU, and measures it. It replaces the parameters' gradients, and
/// leaves their values. An optimizer takes a step before. While it runs, it is the process's CPU allocator.
template <class Ops>
Measurement run_step(GraphModule<Ops>& module, const std::vector<at::Tensor>& inputs, const StepOptions& options = {}) {
  detail::check_options(options);
  require<Error>(options.device.kind == Device::CPU, "a step runs only on the CPU, and ", options.device.name,
                 " is modelled");
  require<Error>(!options.foreach && !options.master_weights && options.zero.stage == 0,
                 "foreach, master weights and ZeRO are modelled, and cannot be run: torch::optim has none of them");
  const at::AutoGradMode grad_mode(!options.inference);
  module.zero_grad(true);
  const auto optimizer = detail::make_optimizer(detail::distinct_parameters(module), options.optimizer);
  Measurement measured;
  detail::Tensors results;
  {
    const detail::PeakMeter meter;
    at::Tensor target;
    for (int step = optimizer ? 0 : 1; step < 2; ++step) {
      module.zero_grad(true);
      for (Int batch = 0; batch < options.accumulation; ++batch) {
        results.clear();
        results = detail::run_batch([&] { return module.template forward<detail::Tensors>(inputs); }, options, target);
      }
      if (optimizer) optimizer->step();
    }
    measured.peak_bytes = meter.peak_bytes() + detail::resident_bytes(module.graph(), module.tensors(), inputs);
  }
  const at::Tensor loss = detail::sum_of(results, &at::TensorBase::is_floating_point);
  if (loss.defined()) measured.loss = loss.item<double>();
  if (!options.inference) measured.gradient_norm = detail::gradient_norm(module);
  return measured;
}

}  // namespace metafx
