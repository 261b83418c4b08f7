#pragma once

// Tensors in structs, tuples, vectors, maps and optionals.

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <metafx/ir/annotations.hpp>
#include <metafx/support/aggregate.hpp>
#include <metafx/support/error.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <sstream>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx::detail {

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
concept MapLike = requires { typename T::mapped_type; };

// torch::OrderedDict.
template <class T>
concept DictLike = requires(T& dict) { dict.begin()->key(); };

template <class T>
concept Struct = std::is_class_v<T> && std::is_aggregate_v<T> && !TupleLike<T> && !std::ranges::range<T>;

template <class T, int Depth = 6>
constexpr bool holds_tensors();

template <int Depth>
struct HolderOfTensors {
  template <class Member>
  static constexpr bool holds = holds_tensors<Member, Depth>();
};

// The depth is limited because a struct may hold a vector of its own kind.
template <class T, int Depth>
constexpr bool holds_tensors() {
  using Plain = std::remove_cvref_t<T>;
  if constexpr (std::same_as<Plain, at::Tensor> || Depth == 0 || !std::is_class_v<Plain>) {
    return std::same_as<Plain, at::Tensor>;
  } else if constexpr (TupleLike<Plain> && !std::ranges::range<Plain>) {
    return []<std::size_t... Position>(std::index_sequence<Position...> /*positions*/) {
      return (holds_tensors<std::tuple_element_t<Position, Plain>, Depth - 1>() || ...);
    }(std::make_index_sequence<std::tuple_size_v<Plain>>());
  } else if constexpr (DictLike<Plain>) {
    return holds_tensors<decltype(std::declval<Plain&>().begin()->value()), Depth - 1>();
  } else if constexpr (Struct<Plain>) {
    return has_member<Plain, HolderOfTensors<Depth - 1>>();
  } else if constexpr (requires { typename Plain::value_type; }) {
    return holds_tensors<typename Plain::value_type, Depth - 1>();
  } else {
    return false;
  }
}

template <class T>
concept HoldsBoxes =
    std::same_as<typename T::value_type, c10::IValue> || std::same_as<typename T::mapped_type, c10::IValue>;

template <class T>
concept TensorStruct = Struct<T> && holds_tensors<T>();

template <class T, class Action>
void for_each_leaf(T& nested, ResultPath& path, const Action& action);

// What a TorchScript method returns.
template <class Action>
void for_each_boxed_leaf(const c10::IValue& value, ResultPath& path, const Action& action) {
  if (value.isTensor()) return for_each_leaf(value.toTensor(), path, action);
  const auto visit = [&](const auto& key, const c10::IValue& part) {
    path.push_back(concat(key));
    for_each_boxed_leaf(part, path, action);
    path.pop_back();
  };
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) visit(entry.key(), entry.value());
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> parts =
        value.isTuple() ? value.toTupleRef().elements().asArrayRef() : value.toListRef();
    for (std::size_t i = 0; i < parts.size(); ++i) visit(i, parts[i]);
  }
}

// Calls `action(tensor, path)` for each tensor, in order. Anything else is passed over.
template <class T, class Action>
void for_each_leaf(T& nested, ResultPath& path, const Action& action) {
  using Plain = std::remove_const_t<T>;
  [[maybe_unused]] std::size_t position = 0;
  [[maybe_unused]] const auto visit = [&](const auto& key, auto& part) {
    path.push_back(concat(key));
    for_each_leaf(part, path, action);
    path.pop_back();
  };
  if constexpr (std::same_as<Plain, at::Tensor>) {
    if (nested.defined()) action(nested, path);
  } else if constexpr (std::same_as<Plain, c10::IValue>) {
    for_each_boxed_leaf(nested, path, action);
  } else if constexpr (is_optional<Plain>) {
    if (nested) for_each_leaf(*nested, path, action);
  } else if constexpr (TupleLike<Plain>) {
    std::apply([&](auto&... parts) { (visit(position++, parts), ...); }, nested);
  } else if constexpr (TensorStruct<Plain>) {
    auto members = members_of(nested);
    for_each_leaf(members, path, action);
  } else if constexpr (!holds_tensors<Plain>() && !HoldsBoxes<Plain>) {
    return;
  } else if constexpr (MapLike<Plain>) {
    for (auto& [key, part] : nested) visit(key, part);
  } else if constexpr (DictLike<Plain>) {
    for (auto& item : nested) visit(item.key(), item.value());
  } else if constexpr (std::ranges::range<Plain>) {
    for (auto& part : nested) visit(position++, part);
  }
}

template <class T>
concept Nested = std::same_as<T, at::Tensor> || std::same_as<T, c10::IValue> || is_optional<T> || TupleLike<T> ||
                 std::ranges::range<T> || TensorStruct<T>;

struct Flattened {
  std::vector<at::Tensor> tensors;
  std::vector<ResultPath> paths;
};

template <class T>
Flattened flatten_tensors(const T& nested) {
  Flattened flat;
  ResultPath path;
  for_each_leaf(nested, path, [&](const at::Tensor& tensor, const ResultPath& where) {
    flat.tensors.push_back(tensor);
    flat.paths.push_back(where);
  });
  return flat;
}

// Puts flat tensors back into the nest that their paths describe.
class Unflattener {
 public:
  Unflattener(std::span<const at::Tensor> tensors, std::span<const ResultPath> paths, std::size_t depth = 0)
      : tensors_(tensors), paths_(paths), depth_(depth) {}

  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::same_as<T, at::Tensor>) {
      require<Error>(
          tensors_.size() <= 1, "there are ", tensors_.size(),
          " tensors where one was asked for: name the result's type, as in forward<std::vector<torch::Tensor>>(x)");
      return tensors_.empty() ? at::Tensor() : tensors_.front();
    } else if constexpr (std::same_as<T, std::vector<at::Tensor>>) {
      return {tensors_.begin(), tensors_.end()};
    } else if constexpr (is_optional<T>) {
      return tensors_.empty() ? T() : T(as<typename T::value_type>());
    } else if constexpr (TupleLike<T>) {
      return as_tuple<T>(std::make_index_sequence<std::tuple_size_v<T>>());
    } else if constexpr (TensorStruct<T>) {
      return as_struct<T>(std::type_identity<decltype(members_of(std::declval<T&>()))>());
    } else if constexpr (MapLike<T>) {
      T map;
      for (const auto& [key, part] : parts())
        map.emplace(parsed<typename T::key_type>(key), part.template as<typename T::mapped_type>());
      return map;
    } else if constexpr (DictLike<T>) {
      T dict;
      for (const auto& [key, part] : parts())
        dict.insert(key, part.template as<std::remove_cvref_t<decltype(dict[key])>>());
      return dict;
    } else {
      T list;
      for (const auto& [key, part] : parts()) list.push_back(part.template as<typename T::value_type>());
      return list;
    }
  }

 private:
  [[nodiscard]] std::vector<std::pair<std::string, Unflattener>> parts() const {
    std::vector<std::pair<std::string, Unflattener>> found;
    for (std::size_t first = 0, end = 0; first < paths_.size(); first = end) {
      require<Error>(depth_ < paths_[first].size(), "the result has a tensor where more than one was asked for");
      const std::string& key = paths_[first][depth_];
      while (end < paths_.size() && depth_ < paths_[end].size() && paths_[end][depth_] == key) ++end;
      found.emplace_back(
          key, Unflattener(tensors_.subspan(first, end - first), paths_.subspan(first, end - first), depth_ + 1));
    }
    return found;
  }

  template <class T, std::size_t... Position>
  [[nodiscard]] T as_tuple(std::index_sequence<Position...> /*positions*/) const {
    std::vector<Unflattener> items(sizeof...(Position), Unflattener({}, {}));
    for (const auto& [key, part] : parts()) {
      const auto position = parsed<std::size_t>(key);
      require<Error>(position < items.size(), "the result has more than ", items.size(), " parts");
      items[position] = part;
    }
    return T{items[Position].template as<std::tuple_element_t<Position, T>>()...};
  }

  template <class T, class... Members>
  [[nodiscard]] T as_struct(std::type_identity<std::tuple<Members&...>> /*members*/) const {
    static_assert(
        (holds_tensors<Members>() && ...),
        "a graph returns only tensors, and the struct has another member: ask for std::vector<torch::Tensor>");
    const auto make = [](auto&&... members) { return T{std::forward<decltype(members)>(members)...}; };
    return std::apply(make, as<std::tuple<std::remove_const_t<Members>...>>());
  }

  template <class Key>
  static Key parsed(const std::string& text) {
    if constexpr (std::is_arithmetic_v<Key>) {
      Key key{};
      require<Error>(!(std::istringstream(text) >> key).fail(), "the result has the key '", text,
                     "' where a number was asked for");
      return key;
    } else {
      return Key(text);
    }
  }

  std::span<const at::Tensor> tensors_;
  std::span<const ResultPath> paths_;
  std::size_t depth_;
};

}  // namespace metafx::detail
