#pragma once

// Small models that several tests share.

#include <torch/torch.h>

#include <functional>
#include <metafx/libtorch/run/checkpoint.hpp>
#include <utility>

namespace metafx::testing {

// A layer called `name`, and any code around it.
template <class Layer>
struct Around : torch::nn::Module {
  using Body = std::function<at::Tensor(Layer&, const at::Tensor&)>;

  Around(const std::string& name, Layer inner, Body code)
      : layer(register_module(name, std::move(inner))), body(std::move(code)) {}

  at::Tensor forward(const at::Tensor& x) { return body(layer, x); }

  Layer layer;
  Body body;
};

// Checkpoints, some inside another, around batch norm and dropout.
struct NestedCheckpoints : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    const at::Tensor hidden = run(
        [this](const at::Tensor& input) {
          const at::Tensor normed = run([this](const at::Tensor& y) { return norm(first(y)).relu(); }, input);
          return run([this](const at::Tensor& y) { return torch::dropout(second(y).tanh(), 0.5, is_training()); },
                     normed) +
                 normed;
        },
        x);
    const auto halves = run([this](const at::Tensor& y) { return second(y).sin().chunk(2, 1); }, hidden);
    return halves[0] * halves[1] * torch::arange(16, x.options());
  }

  template <class F>
  std::invoke_result_t<F, at::Tensor> run(F part, const at::Tensor& x) const {
    return is_checkpointed ? checkpoint(part, x) : part(x);
  }

  bool is_checkpointed = true;
  torch::nn::Linear first = register_module("first", torch::nn::Linear(8, 32));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(32));
  torch::nn::Linear second = register_module("second", torch::nn::Linear(32, 32));
};

}  // namespace metafx::testing
