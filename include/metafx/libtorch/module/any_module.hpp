#pragma once

// Lets `torch::nn::AnyModule`, and so `Sequential`, hold a GraphModule. LibTorch's own holder needs a `forward` that is
// no template.

#include <c10/util/Type.h>
#include <torch/nn/modules/container/any.h>

#include <memory>
#include <metafx/libtorch/module/any_graph_module.hpp>
#include <optional>
#include <typeinfo>
#include <utility>
#include <vector>

namespace metafx::detail {

class GraphModuleHolder final : public torch::nn::AnyModulePlaceholder {
 public:
  explicit GraphModuleHolder(std::shared_ptr<AnyGraphModule> module)
      : AnyModulePlaceholder(type_of(*module)), module_(std::move(module)) {}

  torch::nn::AnyValue forward(std::vector<torch::nn::AnyValue>&& arguments) override {
    Tensors inputs;
    for (torch::nn::AnyValue& argument : arguments) {
      if (const auto* list = argument.try_get<Tensors>()) {
        inputs.insert(inputs.end(), list->begin(), list->end());
      } else {
        inputs.push_back(argument.get<at::Tensor>());
      }
    }
    Tensors results = module_->forward_flat(inputs).tensors;
    if (results.size() == 1) return torch::nn::AnyValue(std::move(results.front()));
    return torch::nn::AnyValue(std::move(results));
  }

  std::shared_ptr<torch::nn::Module> ptr() override { return module_; }

  [[nodiscard]] std::unique_ptr<AnyModulePlaceholder> copy() const override {
    return std::make_unique<GraphModuleHolder>(module_);
  }

  [[nodiscard]] std::unique_ptr<AnyModulePlaceholder> clone_module(std::optional<at::Device> device) const override {
    return std::make_unique<GraphModuleHolder>(std::dynamic_pointer_cast<AnyGraphModule>(module_->clone(device)));
  }

 private:
  static const std::type_info& type_of(const AnyGraphModule& module) { return typeid(module); }

  std::shared_ptr<AnyGraphModule> module_;
};

}  // namespace metafx::detail

/// @cond
template <>
inline torch::nn::AnyModule::AnyModule(std::shared_ptr<metafx::detail::AnyGraphModule> module)
    : content_(std::make_unique<metafx::detail::GraphModuleHolder>(std::move(module))) {}
/// @endcond
