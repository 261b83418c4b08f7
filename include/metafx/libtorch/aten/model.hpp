#pragma once

// What counts as a model: how it is called, and what it holds.

#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/aten/module_scope.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

namespace torch::jit {
struct Module;
}  // namespace torch::jit

namespace metafx {

class ExportedProgram;

template <class Ops>
class GraphModule;

template <class M>
class PlannedModule;

/// Something that can be traced: a `torch::nn` module, a holder of or pointer to one, a TorchScript module, or a
/// callable.
template <class T>
concept Model =
    !std::derived_from<std::remove_cvref_t<T>, AnyGraph> && !std::same_as<std::remove_cvref_t<T>, ExportedProgram>;

namespace detail {

template <class F>
struct WithForward {
  std::shared_ptr<torch::nn::Module> module;
  mutable F function;

  template <class... Args>
  auto operator()(Args&&... args) const -> std::invoke_result_t<F&, Args...> {
    return std::invoke(function, std::forward<Args>(args)...);
  }
};

template <class M>
inline constexpr bool is_with_forward = false;
template <class F>
inline constexpr bool is_with_forward<WithForward<F>> = true;

template <class T>
inline constexpr bool has_own_overloads = false;
template <class Ops>
inline constexpr bool has_own_overloads<GraphModule<Ops>> = true;
template <class M>
inline constexpr bool has_own_overloads<PlannedModule<M>> = true;

// One whose step is captured by simply calling it.
template <class T>
concept PlainModel = Model<T> && !has_own_overloads<std::remove_cvref_t<T>>;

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

template <class M>
auto share_or_refer(M& model) {
  using Object = std::remove_reference_t<decltype(unwrap_model(model))>;
  if constexpr (ModulePointer<M> && std::copy_constructible<std::remove_const_t<M>>) {
    return std::shared_ptr<Object>(std::make_shared<std::remove_const_t<M>>(model), &unwrap_model(model));
  } else {
    return std::shared_ptr<Object>(std::shared_ptr<void>(), &unwrap_model(model));
  }
}

// Runs the children after the first, which gave `value`.
at::Tensor finish_sequential(torch::nn::SequentialImpl& sequence, torch::nn::AnyValue value);

template <class... Args>
torch::nn::AnyValue call_in_scope(torch::nn::AnyModule& child, Args&&... args) {
  const ModuleScope scope(*child.ptr());
  return child.any_forward(std::forward<Args>(args)...);
}

// Does what Sequential::forward does, with a scope around each child.
template <class... Args>
at::Tensor walk_sequential(torch::nn::SequentialImpl& sequence, Args&&... args) {
  require<Error>(!sequence.is_empty(), "an empty Sequential cannot be called");
  return finish_sequential(sequence, call_in_scope(*sequence.begin(), std::forward<Args>(args)...));
}

c10::IValue run_script(const torch::jit::Module& module, std::vector<c10::IValue> inputs);

// The names of the arguments of a TorchScript module's `forward`.
std::vector<std::string> argument_names(const torch::jit::Module& module);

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

void add_to_inventory(Inventory& inventory, const torch::nn::Module& module, const std::string& path);

void add_to_inventory(Inventory& inventory, const torch::jit::Module& module, const std::string& path);

// The `is_training()` of each module, each before its children.
std::vector<bool> modes_of(const torch::nn::Module& module);
void set_modes(torch::nn::Module& module, const std::vector<bool>& modes);

template <class M>
Inventory inventory_of(const M& model) {
  Inventory inventory;
  if constexpr (ModuleObject<M> || ScriptModule<M>) add_to_inventory(inventory, model, "");
  if constexpr (is_with_forward<M>) add_to_inventory(inventory, *model.module, "");
  return inventory;
}

}  // namespace detail

/// A model with the parameters, paths and mode of `module`, that runs `function` in the place of `forward`:
/// `with_forward(vae, [=](torch::Tensor x) { return vae->forward(x).image; })`. A holder or a `std::shared_ptr` is
/// shared, and any other module is referred to.
template <class M, class F>
  requires detail::ModulePointer<M> || (detail::ModuleObject<M> && std::is_lvalue_reference_v<M>)
detail::WithForward<F> with_forward(M&& module, F function) {
  return {detail::share_or_refer(module), std::move(function)};
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/aten/model.ipp>
#endif
