#pragma once

#include <torch/nn/module.h>

#include <functional>
#include <metafx/trace/meta_arg.hpp>
#include <string_view>

namespace metafx::cli {

// One type for all the built-in models, so that tracing them is compiled once.
struct BuiltinModule : torch::nn::Module {
  using Module::Module;

  at::Tensor forward(const at::Tensor& input) const { return call(input); }

  std::function<at::Tensor(const at::Tensor&)> call;
};

struct Builtin {
  std::string_view name;
  MetaArg input;
  DType weights;
  BuiltinModule (*make)(DType weights, bool is_training);
};

// Null if there is none of that name.
const Builtin* find_builtin(std::string_view name);

}  // namespace metafx::cli
