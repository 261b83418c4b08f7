#pragma once

// What counts as a model: how it is called, and what it holds.

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

#include <concepts>
#include <functional>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/node_kind.hpp>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/module_scope.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx {

/// The tensors of a graph's attributes, by path.
using NamedTensors = std::map<std::string, at::Tensor, std::less<>>;

class ExportedProgram;

/// Something that can be traced: a `torch::nn` module, a holder of or pointer to one, a TorchScript module, or a
/// callable.
template <class T>
concept Model =
    !std::derived_from<std::remove_cvref_t<T>, AnyGraph> && !std::same_as<std::remove_cvref_t<T>, ExportedProgram>;

namespace detail {

template <class T>
concept ModuleObject = std::derived_from<std::remove_cvref_t<T>, torch::nn::Module>;

template <class T>
concept ScriptModule = std::same_as<std::remove_cvref_t<T>, torch::jit::Module>;

// A ModuleHolder, or any pointer to a module.
template <class T>
concept ModulePointer = !ModuleObject<T> && requires(T& pointer) {
  { *pointer } -> ModuleObject;
};

// A holder is a handle: that it is const says nothing of the module.
template <class M>
auto& unwrap_model(M& model) {
  if constexpr (requires { model.ptr(); } && ModulePointer<M>) {
    return *model.ptr();
  } else if constexpr (ModulePointer<M>) {
    return *model;
  } else {
    return model;
  }
}

// Does what Sequential::forward does, with a scope around each child.
template <class... Args>
at::Tensor walk_sequential(torch::nn::SequentialImpl& sequence, Args&&... args) {
  require<Error>(!sequence.is_empty(), "an empty Sequential cannot be called");
  const auto run = [](torch::nn::AnyModule& child, auto&&... inputs) {
    const ModuleScope scope(*child.ptr());
    return child.any_forward(std::forward<decltype(inputs)>(inputs)...);
  };
  torch::nn::AnyValue value = run(*sequence.begin(), std::forward<Args>(args)...);
  for (auto child = sequence.begin() + 1; child != sequence.end(); ++child) value = run(*child, std::move(value));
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
inline c10::IValue run_script(torch::jit::Module module, std::vector<c10::IValue> inputs) {
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  try {
    return module.forward(std::move(inputs));
  } catch (const c10::Error& error) {
    fail(cause_of(error.what_without_backtrace()));
  } catch (const std::exception& error) {
    fail(cause_of(error.what()));
  }
}

template <class M, class... Args>
auto call_model(M& model, Args&&... args) {
  if constexpr (std::same_as<M, torch::nn::SequentialImpl>) {
    return walk_sequential(model, std::forward<Args>(args)...);
  } else if constexpr (ScriptModule<M>) {
    return run_script(model, {c10::IValue(std::forward<Args>(args))...});
  } else if constexpr (ModuleObject<M>) {
    return model.forward(std::forward<Args>(args)...);
  } else {
    return std::invoke(model, std::forward<Args>(args)...);
  }
}

template <class M, class... Args>
concept CallableWith =
    ScriptModule<M> || (ModuleObject<M> && requires(M& model, Args&... args) { model.forward(args...); }) ||
    (!ModuleObject<M> && std::invocable<M&, Args&...>);

// "torch::nn::Conv2dImpl" becomes "Conv2d".
inline std::string class_name(std::string_view full) {
  std::string_view name = after_last(full.substr(0, full.find('<')), "::");
  if (name.ends_with("Impl") && name != "Impl") name.remove_suffix(4);
  return std::string(name);
}

struct StateTensor {
  std::string path;
  at::Tensor tensor;
  Role role;
};

// The tensors and modules of a model. The root is the first module.
struct Inventory {
  std::vector<StateTensor> state{};
  std::vector<ModuleInfo> modules{};
  std::unordered_map<const void*, std::string> paths{};
  bool is_script = false;
};

inline std::string child_path(std::string_view parent, std::string_view name) {
  return parent.empty() ? std::string(name) : std::string(parent).append(".").append(name);
}

inline void add_to_inventory(Inventory& inventory, const torch::nn::Module& module, const std::string& path) {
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

inline void add_to_inventory(Inventory& inventory, const torch::jit::Module& module, const std::string& path) {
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

template <class M>
Inventory inventory_of(const M& model) {
  Inventory inventory;
  if constexpr (ModuleObject<M> || ScriptModule<M>) add_to_inventory(inventory, model, "");
  return inventory;
}

}  // namespace detail
}  // namespace metafx
