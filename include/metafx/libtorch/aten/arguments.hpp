#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/model.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/trace/meta_arg.hpp>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

// A tensor that a trace bakes into the graph, and takes for no input.
struct ConcreteArg {
  at::Tensor tensor;
};

}  // namespace detail

/// Makes a tensor part of the graph instead of an input:
/// `symbolic_trace(model, meta_arg("x", {8, 16}), concrete_arg(mask))`.
inline detail::ConcreteArg concrete_arg(at::Tensor tensor) { return {std::move(tensor)}; }

/// A named input with the metadata of a real tensor.
inline MetaArg meta_arg(std::string_view name, const at::Tensor& example) { return {name, meta_of(example)}; }

namespace detail {

template <class T>
concept TensorArgument = std::same_as<T, MetaTensor> || std::same_as<T, at::Tensor> || std::same_as<T, MetaArg>;

// Its type is fixed, so it can hold only real tensors. They are replaced in a copy of it.
template <class T>
concept TensorContainer = (Struct<T> || MapLike<T> || DictLike<T> || (TupleLike<T> && std::ranges::range<T>)) &&
                          !std::same_as<T, ConcreteArg> && holds_tensors<T>();

template <class T>
inline constexpr bool has_inputs = TensorArgument<T> || TensorContainer<T>;
template <class T>
inline constexpr bool has_inputs<std::optional<T>> = has_inputs<T>;
template <class T>
inline constexpr bool has_inputs<std::vector<T>> = has_inputs<T>;
template <class... Parts>
inline constexpr bool has_inputs<std::tuple<Parts...>> = (has_inputs<std::remove_cvref_t<Parts>> || ...);
template <class First, class Second>
inline constexpr bool has_inputs<std::pair<First, Second>> = has_inputs<std::tuple<First, Second>>;

template <class T, class... Args>
concept NoneIs = !(std::same_as<std::remove_cvref_t<Args>, T> || ...);

inline MetaArg as_meta_arg(const MetaArg& argument) { return argument; }
inline MetaArg as_meta_arg(const MetaTensor& tensor) { return {.tensor = tensor}; }
inline MetaArg as_meta_arg(const at::Tensor& tensor) { return {.tensor = meta_of(tensor)}; }

// An undefined tensor is none.
inline bool is_input(const MetaArg& argument) { return argument.tensor.defined() || !argument.name.view().empty(); }

// `argument` with each tensor, MetaTensor or MetaArg in it replaced by what `make_input` makes of it.
template <class T, class MakeInput>
decltype(auto) with_inputs(T&& argument, MakeInput& make_input) {
  using Plain = std::remove_cvref_t<T>;
  if constexpr (TensorArgument<Plain>) {
    return make_input(argument);
  } else if constexpr (!has_inputs<Plain>) {
    return std::forward<T>(argument);
  } else if constexpr (TensorContainer<Plain>) {
    Plain copy = argument;
    ResultPath path;
    for_each_leaf(copy, path, [&]<class Leaf>(Leaf& tensor, const ResultPath& /*where*/) {
      static_assert(!std::is_const_v<Leaf>,
                    "a tensor in a struct becomes an input, so it cannot be const or a TensorList");
      tensor = make_input(tensor);
    });
    return copy;
  } else if constexpr (is_optional<Plain>) {
    return argument ? std::optional(with_inputs(*argument, make_input)) : std::nullopt;
  } else if constexpr (is_vector<Plain>) {
    std::vector<decltype(with_inputs(std::as_const(argument).front(), make_input))> inputs;
    inputs.reserve(argument.size());
    for (const auto& item : argument) inputs.push_back(with_inputs(item, make_input));
    return inputs;
  } else if constexpr (requires { argument.second; }) {
    auto first = with_inputs(argument.first, make_input);
    return std::pair(std::move(first), with_inputs(argument.second, make_input));
  } else {
    // Braces make the inputs from left to right.
    const auto replace = [&](const auto&... parts) {
      return std::tuple<std::decay_t<decltype(with_inputs(parts, make_input))>...>{with_inputs(parts, make_input)...};
    };
    return std::apply(replace, argument);
  }
}

template <class T>
auto& unwrap_argument(T& argument) {
  if constexpr (std::same_as<std::remove_const_t<T>, ConcreteArg>) {
    return argument.tensor;
  } else {
    return argument;
  }
}

// The tensors that `model(args...)` returns.
template <class M, class MakeInput, class... Args>
Flattened call_with_inputs(M& model, MakeInput make_input, Args&&... args) {
  // Braces make the inputs from left to right.
  std::tuple<decltype(with_inputs(std::forward<Args>(args), make_input))...> inputs{
      with_inputs(std::forward<Args>(args), make_input)...};
  const auto result = std::apply([&](auto&... input) { return call_model(model, unwrap_argument(input)...); }, inputs);
  static_assert(
      Nested<std::remove_const_t<decltype(result)>>,
      "a model must return tensors, alone or in plain structs, tuples, vectors, maps and optionals: take them "
      "out of anything else with metafx::with_forward");
  return flatten_tensors(result);
}

// The inputs among `args`, in order.
template <class... Args>
std::vector<MetaArg> inputs_among(const Args&... args) {
  std::vector<MetaArg> inputs;
  [[maybe_unused]] auto note = [&](const auto& tensor) {
    const MetaArg input = as_meta_arg(tensor);
    if (is_input(input)) inputs.push_back(input);
    return tensor;
  };
  (static_cast<void>(with_inputs(args, note)), ...);
  return inputs;
}

}  // namespace detail
}  // namespace metafx
