#pragma once

// The truth that predictions are tested against: real steps.

#include <torch/torch.h>

#include <algorithm>
#include <cstdint>
#include <metafx/libtorch/measure/peak_meter.hpp>
#include <string>
#include <vector>

namespace metafx::testing {

struct RealStep {
  // The outermost operators that have a CPU kernel, in order. The copy that autograd makes inside an in-place
  // operator is not among them.
  std::vector<std::string> kernels{};
  // The most bytes that the step had allocated when a kernel ended.
  std::int64_t peak_bytes = 0;
};

template <class Step>
RealStep measure(Step step) {
  RealStep real;
  const detail::PeakMeter meter(
      [&](std::string_view name) { real.kernels.emplace_back(name.substr(sizeof("aten::") - 1)); });
  step();
  real.peak_bytes = meter.peak_bytes();
  return real;
}

using Tensors = std::vector<at::Tensor>;

inline bool same(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(
      a, b, [](const at::Tensor& x, const at::Tensor& y) { return x.dtype() == y.dtype() && x.equal(y); });
}

inline bool close(const Tensors& a, const Tensors& b, double tolerance = 1e-4) {
  return std::ranges::equal(a, b, [&](const at::Tensor& x, const at::Tensor& y) {
    return x.dtype() == y.dtype() && x.sizes() == y.sizes() && x.allclose(y, tolerance, tolerance);
  });
}

// The output of one seeded step, the gradients and buffers that it leaves, and the next random number. It undoes the
// step.
template <class Forward>
Tensors outcome(const torch::nn::Module& model, Forward&& forward) {
  Tensors buffers;
  for (const at::Tensor& buffer : model.buffers()) buffers.push_back(buffer.clone());
  torch::manual_seed(11);
  const at::Tensor output = forward();
  output.to(at::kFloat).sin().sum().backward();
  Tensors found{output.detach(), torch::rand({1})};
  for (const at::Tensor& parameter : model.parameters()) {
    found.push_back(parameter.grad().defined() ? parameter.grad() : torch::empty({0}));
    parameter.mutable_grad().reset();
  }
  auto before = buffers.begin();
  for (const at::Tensor& buffer : model.buffers()) {
    found.push_back(buffer.clone());
    buffer.copy_(*before++);
  }
  return found;
}

}  // namespace metafx::testing
