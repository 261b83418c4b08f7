#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/aten/model.hpp>
#endif

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <metafx/support/compiled.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

METAFX_INLINE at::Tensor finish_sequential(torch::nn::SequentialImpl& sequence, torch::nn::AnyValue value) {
  for (auto child = sequence.begin() + 1; child != sequence.end(); ++child)
    value = call_in_scope(*child, std::move(value));
  const auto* result = value.try_get<at::Tensor>();
  require<Error>(result != nullptr, "the Sequential returns no tensor: trace a lambda that calls forward<Result>");
  return *result;
}

// TorchScript's interpreter puts its traceback before the cause.
inline std::string_view cause_of(std::string_view message) {
  std::string_view cause = after_last(after_last(message, "\nRuntimeError: "), "\nbuiltins.");
  return take_until(cause, "\n");
}

// An optimised graph would run other calls, and fused kernels that need data.
METAFX_INLINE c10::IValue run_script(const torch::jit::Module& module, std::vector<c10::IValue> inputs) {
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  try {
    return torch::jit::Module(module).forward(std::move(inputs));
  } catch (const c10::Error& error) {
    fail(cause_of(error.what_without_backtrace()));
  } catch (const std::exception& error) {
    fail(cause_of(error.what()));
  }
}

METAFX_INLINE std::vector<std::string> argument_names(const torch::jit::Module& module) {
  require<Error>(module.find_method("forward").has_value(), "the TorchScript module has no method forward");
  std::vector<std::string> names;
  for (const c10::Argument& argument : module.get_method("forward").function().getSchema().arguments())
    names.push_back(argument.name());
  names.erase(names.begin());
  return names;
}

METAFX_INLINE void add_to_inventory(Inventory& inventory, const torch::nn::Module& module, const std::string& path) {
  const std::size_t known = inventory.state.size();
  for (const auto& item : module.named_parameters(false))
    inventory.state.push_back({child_path(path, item.key()), item.value(), Role::Parameter});
  for (const auto& item : module.named_buffers(false))
    inventory.state.push_back({child_path(path, item.key()), item.value(), Role::Buffer});
  inventory.modules.push_back({.path = path,
                               .type = class_name(module.name()),
                               .is_builtin = module.name().starts_with("torch::nn::"),
                               .has_state = inventory.state.size() > known,
                               .is_sequential = module.as<torch::nn::SequentialImpl>() != nullptr});
  inventory.paths.try_emplace(&module, path);
  for (const auto& child : module.named_children())
    add_to_inventory(inventory, *child.value(), child_path(path, child.key()));
}

METAFX_INLINE void add_to_inventory(Inventory& inventory, const torch::jit::Module& module, const std::string& path) {
  const std::size_t known = inventory.state.size();
  for (const auto& item : module.named_parameters(false))
    inventory.state.push_back({child_path(path, item.name), item.value, Role::Parameter});
  for (const auto& item : module.named_buffers(false))
    inventory.state.push_back({child_path(path, item.name), item.value, Role::Buffer});
  const c10::QualifiedName type = module.type()->name().value_or(c10::QualifiedName("Module"));
  inventory.modules.push_back({.path = path,
                               .type = type.name(),
                               .is_builtin = type.qualifiedName().starts_with("__torch__.torch.nn."),
                               .has_state = inventory.state.size() > known});
  inventory.is_script = true;
  for (const auto& child : module.named_children())
    add_to_inventory(inventory, child.value, child_path(path, child.name));
}

METAFX_INLINE std::vector<bool> modes_of(const torch::nn::Module& module) {
  std::vector<bool> modes{module.is_training()};
  for (const auto& inner : module.modules(false)) modes.push_back(inner->is_training());
  return modes;
}

METAFX_INLINE void set_modes(torch::nn::Module& module, const std::vector<bool>& modes) {
  const auto inner = module.modules(false);
  for (std::size_t i = 0; i < std::min(modes.size(), inner.size() + 1); ++i) {
    torch::nn::Module& each = i == 0 ? module : *inner[i - 1];
    if (each.is_training() != modes[i]) each.train(modes[i]);
  }
}

}  // namespace metafx::detail
