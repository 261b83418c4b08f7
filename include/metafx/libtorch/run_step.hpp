#pragma once

#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>
#include <metafx/analysis/measurement.hpp>
#include <metafx/analysis/step.hpp>
#include <metafx/libtorch/graph_module.hpp>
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

inline at::Tensor sum_of(const Tensors& outputs, bool (at::TensorBase::*counts)() const) {
  at::Tensor total;
  for (const at::Tensor& output : outputs) {
    if (output.defined() && (output.*counts)()) total = total.defined() ? total + output.sum() : output.sum();
  }
  return total;
}

inline double gradient_norm(const torch::nn::Module& module) {
  std::set<const c10::TensorImpl*> seen;
  double squares = 0;
  for (const at::Tensor& parameter : module.parameters()) {
    if (!parameter.grad().defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    const at::ScalarType wide = parameter.is_complex() ? at::kComplexDouble : at::kDouble;
    squares += std::pow(at::linalg_vector_norm(parameter.grad(), 2, std::nullopt, false, wide).item<double>(), 2);
  }
  return std::sqrt(squares);
}

}  // namespace detail

/// Runs the step that `profile` predicts, on the CPU, and measures it. It replaces the parameters' gradients. While it
/// runs, it is the process's CPU allocator.
template <class Ops>
Measurement run_step(GraphModule<Ops>& module, const std::vector<at::Tensor>& inputs, StepOptions options = {}) {
  const at::AutoGradMode grad_mode(!options.inference);
  module.zero_grad(true);
  Measurement measured;
  at::Tensor loss;
  detail::Tensors outputs;
  {
    const detail::PeakMeter meter;
    outputs = module.template forward<detail::Tensors>(inputs);
    if (!options.inference) loss = detail::sum_of(outputs, &at::TensorBase::requires_grad);
    if (loss.defined()) {
      outputs.clear();
      loss.backward();
    }
    measured.peak_bytes = meter.peak_bytes() + detail::resident_bytes(module.graph(), module.tensors(), inputs);
  }
  if (!loss.defined()) loss = detail::sum_of(outputs, &at::TensorBase::is_floating_point);
  if (loss.defined()) measured.loss = loss.item<double>();
  if (!options.inference) measured.gradient_norm = detail::gradient_norm(module);
  return measured;
}

}  // namespace metafx
