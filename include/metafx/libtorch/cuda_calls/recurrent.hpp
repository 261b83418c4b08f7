#pragma once

// On a GPU `lstm`, `gru`, `rnn_tanh` and `rnn_relu` are each one call of cuDNN.

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include <algorithm>
#include <map>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/ops/cudnn_rnn.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace metafx::detail {

// They always have values, which the real kernel reads on the host too.
inline std::vector<Int> batch_sizes_in(const at::Tensor& sizes) {
  const std::span values(sizes.const_data_ptr<Int>(), to_index(sizes.numel()));
  return {values.begin(), values.end()};
}

// Replaces the call's arguments by its results, or returns false if cuDNN does not take it.
inline bool run_in_cudnn(const c10::FunctionSchema& schema, Stack& stack, int capability, bool is_autocast) {
  using enum ops::CudnnRnnKernel::Cell;
  static const std::map<std::string_view, Int> cells{
      {"lstm", Lstm}, {"gru", Gru}, {"rnn_tanh", Tanh}, {"rnn_relu", Relu}};
  const auto arguments = torch::jit::last(stack, schema.arguments().size());
  const auto argument = [&](const char* name) {
    return arguments[to_index(schema.argumentIndexWithName(name).value())];
  };
  const at::Tensor input = arguments[0].toTensor();
  const bool lacks_dtype = input.scalar_type() == at::kBFloat16 && capability < 80;
  if (!at::globalContext().userEnabledCuDNN() || input.numel() == 0 || lacks_dtype) return false;

  // Autocast runs it in float16, whichever precision it is set to.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto cast = [&](const at::Tensor& tensor) {
    return is_autocast && at::autocast::is_eligible(tensor, at::kCPU) ? tensor.to(at::kHalf) : tensor;
  };
  const Int cell = cells.at(short_name(schema));
  Tensors states = cell == Lstm ? argument("hx").toTensorVector() : Tensors{argument("hx").toTensor()};
  Tensors weights = argument("params").toTensorVector();
  for (Tensors* tensors : {&states, &weights}) std::ranges::transform(*tensors, tensors->begin(), cast);

  const bool is_packed = schema.overload_name() == "data";
  const bool trains = argument("train").toBool();
  const Int layers = argument("num_layers").toInt();
  const bool bidirectional = argument("bidirectional").toBool();
  const Int hidden = states.back().size(2);
  // The real kernel has no backward in evaluation mode. Such a step is modelled as one without dropout.
  auto [output, hy, cy, reserve, flat_weights] =
      at::_cudnn_rnn(cast(input), weights, std::ssize(weights) / layers / (bidirectional ? 2 : 1), {}, states.front(),
                     cell == Lstm ? states.back() : at::Tensor(), cell, hidden,
                     states.front().size(2) == hidden ? 0 : states.front().size(2), layers,
                     !is_packed && argument("batch_first").toBool(), trains ? argument("dropout").toDouble() : 0,
                     trains || at::GradMode::is_enabled(), bidirectional,
                     is_packed ? batch_sizes_in(argument("batch_sizes").toTensor()) : std::vector<Int>(), {});
  torch::jit::drop(stack, arguments.size());
  stack.insert(stack.end(), {output, hy});
  if (cell == Lstm) stack.emplace_back(cy);
  return true;
}

}  // namespace metafx::detail
