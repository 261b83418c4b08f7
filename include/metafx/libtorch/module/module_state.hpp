#pragma once

// Registers tensors by path in a tree of modules.

#include <torch/nn/module.h>

#include <memory>
#include <metafx/ir/node_kind.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>

namespace metafx::detail {

inline void register_by_path(torch::nn::Module& root, std::string_view path, const at::Tensor& tensor, Role role) {
  torch::nn::Module* owner = &root;
  for (std::string_view rest = before_last(path, "."); !rest.empty();) {
    const std::string name(take_until(rest, "."));
    require<Error>(!name.empty(), "'", path, "' is no path of a tensor");
    const auto children = owner->named_children();
    const auto* child = children.find(name);
    owner =
        (child != nullptr ? *child : owner->register_module(name, std::make_shared<torch::nn::Module>("Module"))).get();
  }
  const std::string name(after_last(path, "."));
  require<Error>(!name.empty(), "'", path, "' is no path of a tensor");
  if (owner->named_parameters(false).contains(name) || owner->named_buffers(false).contains(name)) return;
  if (role == Role::Parameter) {
    owner->register_parameter(name, tensor, tensor.requires_grad());
  } else {
    owner->register_buffer(name, tensor);
  }
}

// Gives `module` the very children, parameters and buffers of `source`, so that each can load what the other saves.
inline void share_state(torch::nn::Module& module, const torch::nn::Module& source) {
  for (const auto& item : source.named_parameters(false)) {
    module.register_parameter(item.key(), item.value(), item.value().defined() && item.value().requires_grad());
  }
  for (const auto& item : source.named_buffers(false)) module.register_buffer(item.key(), item.value());
  for (const auto& item : source.named_children()) module.register_module(item.key(), item.value());
}

inline void append_modes(std::vector<bool>& modes, const torch::nn::Module& module) {
  modes.push_back(module.is_training());
  for (const auto& child : module.children()) append_modes(modes, *child);
}

}  // namespace metafx::detail
