#pragma once

// Registers, shares and clones the tensors in a tree of modules.

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <memory>
#include <metafx/ir/node_kind.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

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

// Gives `module` the parameters and buffers that `source` has itself, as `tensor_for` makes them. It leaves out those
// that this gives nothing for.
inline void register_like(
    torch::nn::Module& module, const torch::nn::Module& source,
    c10::function_ref<std::optional<at::Tensor>(const std::string&, const at::Tensor&)> tensor_for) {
  for (const auto& item : source.named_parameters(false)) {
    if (const std::optional<at::Tensor> tensor = tensor_for(item.key(), item.value()))
      module.register_parameter(item.key(), *tensor, tensor->defined() && tensor->requires_grad());
  }
  for (const auto& item : source.named_buffers(false)) {
    if (const std::optional<at::Tensor> tensor = tensor_for(item.key(), item.value()))
      module.register_buffer(item.key(), *tensor);
  }
}

// Gives `module` the very children, parameters and buffers of `source`, so that each can load what the other saves.
inline void share_state(torch::nn::Module& module, const torch::nn::Module& source,
                        const std::set<std::string>& left_out = {}) {
  register_like(module, source, [&](const std::string& name, const at::Tensor& tensor) {
    return left_out.contains(name) ? std::nullopt : std::optional(tensor);
  });
  for (const auto& item : source.named_children()) module.register_module(item.key(), item.value());
}

// Gives each tensor one copy, so that tied weights stay tied.
class TensorClones {
 public:
  explicit TensorClones(std::optional<at::Device> device) : device_(device) {}

  at::Tensor add(const at::Tensor& original) {
    if (!original.defined()) return original;
    auto& [kept, clone] = clones_[original.unsafeGetTensorImpl()];
    if (clone.defined()) return clone;
    kept = original;
    clone = original.detach().to(device_.value_or(original.device()), original.scalar_type(), false, true);
    return clone.set_requires_grad(original.requires_grad());
  }

  // A tensor that was not added stays as it is.
  at::Tensor operator()(const at::Tensor& original) const {
    const auto found = clones_.find(original.unsafeGetTensorImpl());
    return found != clones_.end() ? found->second.second : original;
  }

 private:
  std::optional<at::Device> device_;
  std::unordered_map<const c10::TensorImpl*, std::pair<at::Tensor, at::Tensor>> clones_;
};

// The children are plain modules, which only hold their tensors: the graph does their work.
inline void clone_state(torch::nn::Module& module, const torch::nn::Module& source, TensorClones& clones) {
  register_like(module, source,
                [&](const std::string& /*name*/, const at::Tensor& tensor) { return clones.add(tensor); });
  for (const auto& item : source.named_children()) {
    if (!item.value()->is_serializable()) continue;
    const auto child = std::make_shared<torch::nn::Module>(item.value()->name());
    child->train(item.value()->is_training());
    clone_state(*module.register_module(item.key(), child), *item.value(), clones);
  }
}

}  // namespace metafx::detail
