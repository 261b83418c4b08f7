#pragma once

// What counts as a model, and how its arguments and results are taken apart.

#include <torch/nn/module.h>

#include <concepts>
#include <functional>
#include <metafx/libtorch/convert.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx::detail {

template <class T>
concept ModuleObject = std::derived_from<std::remove_cvref_t<T>, torch::nn::Module>;

// A ModuleHolder, or any pointer to a module.
template <class T>
concept ModulePointer = !ModuleObject<T> && requires(T& pointer) {
  { *pointer } -> ModuleObject;
};

// A holder is a handle: that it is const says nothing of the module.
template <class Model>
auto& unwrap_model(Model& model) {
  if constexpr (requires { model.ptr(); } && ModulePointer<Model>) {
    return *model.ptr();
  } else if constexpr (ModulePointer<Model>) {
    return *model;
  } else {
    return model;
  }
}

template <class Model, class... Args>
auto call_model(Model& model, Args&&... args) {
  if constexpr (ModuleObject<Model>) {
    return model.forward(std::forward<Args>(args)...);
  } else {
    return std::invoke(model, std::forward<Args>(args)...);
  }
}

// "torch::nn::Conv2dImpl" becomes "Conv2d".
inline std::string class_name(const torch::nn::Module& module) {
  const std::string_view full = module.name();
  std::string_view name = after_last(full.substr(0, full.find('<')), "::");
  if (name.ends_with("Impl") && name != "Impl") name.remove_suffix(4);
  return std::string(name);
}

template <class T>
concept TupleLike = requires { sizeof(std::tuple_size<T>); };

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;

template <class T>
concept TensorArgument = std::same_as<T, MetaTensor> || std::same_as<T, at::Tensor>;

// `argument` with each tensor or MetaTensor in it replaced by what `make_input` makes of it.
template <class T, class MakeInput>
decltype(auto) with_inputs(T&& argument, MakeInput& make_input) {
  using Plain = std::remove_cvref_t<T>;
  if constexpr (TensorArgument<Plain>) {
    return make_input(argument);
  } else if constexpr (is_optional<Plain> && requires { requires TensorArgument<typename Plain::value_type>; }) {
    return argument ? std::optional(make_input(*argument)) : std::nullopt;
  } else if constexpr (is_vector<Plain> && requires { requires TensorArgument<typename Plain::value_type>; }) {
    std::vector<at::Tensor> tensors;
    tensors.reserve(argument.size());
    for (const auto& item : argument) tensors.push_back(make_input(item));
    return tensors;
  } else {
    return std::forward<T>(argument);
  }
}

// Appends the tensors of a model's result, in order.
template <class T>
void flatten_into(std::vector<at::Tensor>& tensors, const T& result) {
  if constexpr (std::same_as<T, at::Tensor>) {
    if (result.defined()) tensors.push_back(result);
  } else if constexpr (is_optional<T>) {
    if (result) flatten_into(tensors, *result);
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... parts) { (flatten_into(tensors, parts), ...); }, result);
  } else if constexpr (requires {
                         result.value();
                         result.key();
                       }) {
    flatten_into(tensors, result.value());
  } else if constexpr (std::ranges::range<T>) {
    for (const auto& part : result) flatten_into(tensors, part);
  } else {
    static_assert(std::is_scalar_v<T>, "a model must return tensors, alone or in tuples, vectors, maps and optionals");
  }
}

}  // namespace metafx::detail
