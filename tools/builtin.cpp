#include "builtin.hpp"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <metafx/libtorch/aten/model.hpp>
#include <metafx/libtorch/module/module_state.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <vector>

#include "subject.hpp"

namespace metafx::cli {
namespace {

template <class Holder>
BuiltinModule make(DType weights, bool is_training) {
  const auto restore = c10::make_scope_exit([usual = c10::get_default_dtype()] { c10::set_default_dtype(usual); });
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(to_scalar_type(weights)));
  Holder model;
  model->train(is_training);
  BuiltinModule module(detail::class_name(model->name()));
  module.train(is_training);
  detail::share_state(module, *model);
  module.call = [model](const at::Tensor& input) { return model.ptr()->forward(input); };
  return module;
}

constexpr std::array builtins{
    Builtin{"resnet50", meta_arg("x", {4, 3, 224, 224}), DType::Float32, &make<models::ResNet>},
    Builtin{"gpt2", meta_arg("input_ids", {2, 128}, DType::Int64), DType::Float32, &make<models::Gpt2>},
    Builtin{"llama2-7b", meta_arg("input_ids", {4, 2048}, DType::Int64), DType::BFloat16, &make<models::Llama>},
};

}  // namespace

const Builtin* find_builtin(std::string_view name) {
  const auto* found = std::ranges::find(builtins, name, &Builtin::name);
  return found != builtins.end() ? found : nullptr;
}

std::vector<std::string_view> builtin_model_names() {
  std::vector<std::string_view> names(builtins.size());
  std::ranges::transform(builtins, names.begin(), &Builtin::name);
  return names;
}

}  // namespace metafx::cli
