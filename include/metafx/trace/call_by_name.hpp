#pragma once

// Finds the op of the default set that a function's name and arguments mean: its operands, and then its attributes.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <metafx/ops/default_ops.hpp>
#include <metafx/trace/proxy.hpp>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

namespace metafx::detail {

template <class T>
constexpr auto& attributes_holder(T& op) {
  if constexpr (InPlaceForm<T>) {
    return op.functional;
  } else {
    return op;
  }
}

template <class T>
using AttributesHolder = std::remove_reference_t<decltype(attributes_holder(std::declval<T&>()))>;

// One number is also a list of one, as in `sum(x, 1)`.
template <class Attribute, std::convertible_to<Attribute> Value>
constexpr void assign(Attribute& attribute, const Value& value) {
  attribute = static_cast<Attribute>(value);
}

template <class Attribute, std::integral Value>
  requires(!std::convertible_to<Value, Attribute> && std::convertible_to<Dims, Attribute>)
constexpr void assign(Attribute& attribute, Value value) {
  attribute = Dims{value};
}

template <class T, std::size_t Position, class Value>
concept TakesAttribute = HasAttributes<T> && Position < FieldPositions<T>::size() &&
                         requires(T& op, const Value& value) { assign(op.*field_at<T, Position>.member, value); };

// The leading arguments that are operands of `T`. Optional ones may be left off.
template <class T, class... Args>
consteval std::size_t operand_count() {
  constexpr std::array is_operand{ProxyOperand<Args>..., false};
  return std::min(to_index(std::ranges::find(is_operand, false) - is_operand.begin()),
                  signature_of<T::operands>.size());
}

template <class T, class... Args>
consteval bool takes() {
  constexpr std::size_t count = operand_count<T, Args...>();
  constexpr std::array is_list{std::same_as<Args, std::vector<Proxy>>...};
  for (std::size_t position = 0; const OperandSpec& spec : signature_of<T::operands>) {
    if (position < count ? spec.is_list != is_list[position] : !spec.optional) return false;
    ++position;
  }
  return []<std::size_t... Position>(std::index_sequence<Position...>) {
    return (
        TakesAttribute<AttributesHolder<T>, Position, std::tuple_element_t<count + Position, std::tuple<Args...>>> &&
        ...);
  }(std::make_index_sequence<sizeof...(Args) - count>());
}

template <class T, class... Args>
constexpr Proxy call_with(const Args&... args) {
  constexpr std::size_t count = operand_count<T, Args...>();
  const std::tuple<const Args&...> given(args...);
  T op{};
  [&]<std::size_t... Position>(std::index_sequence<Position...>) {
    (assign(attributes_holder(op).*field_at<AttributesHolder<T>, Position>.member, std::get<count + Position>(given)),
     ...);
  }(std::make_index_sequence<sizeof...(Args) - count>());
  return [&]<std::size_t... Position>(std::index_sequence<Position...>) {
    return call(op, std::get<Position>(given)...);
  }(std::make_index_sequence<count>());
}

// Of two ops with one name, that with more operands takes `max(x, y)`, and it must not take `max(x, 1)`.
template <class T, class... Args>
consteval int fit_of() {
  if (!takes<T, Args...>()) return 0;
  constexpr std::array is_proxy{Proxies<Args>...};
  return std::ranges::count(is_proxy, true) == operand_count<T, Args...>() ? 2 : 1;
}

template <class Set>
struct NamedOps;

template <class... Ops>
struct NamedOps<OpSet<Ops...>> {
  static constexpr std::array<std::string_view, sizeof...(Ops)> names{std::string_view(Ops::name)...};

  template <std::size_t Position>
  using At = std::tuple_element_t<Position, std::tuple<Ops...>>;

  // The position of the op called `name` that fits best, from `From` on, with how well it fits.
  template <const std::string_view& Name, std::size_t From, class... Args>
  static consteval std::pair<int, std::size_t> best() {
    constexpr std::size_t found = to_index(std::find(names.begin() + From, names.end(), Name) - names.begin());
    if constexpr (found == names.size()) {
      return {0, 0};
    } else {
      constexpr int fit = fit_of<At<found>, Args...>();
      constexpr std::pair<int, std::size_t> later = best<Name, found + 1, Args...>();
      return fit >= later.first ? std::pair(fit, found) : later;
    }
  }
};

template <const std::string_view& Name, class... Args>
constexpr Proxy call_by_name(const Args&... args) {
  using Ops = NamedOps<std::conditional_t<sizeof...(Args) == 0, void, DefaultOps::Set>>;
  constexpr auto found = Ops::template best<Name, 0, Args...>();
  static_assert(found.first > 0, "the function takes its op's operands, and then its attributes in their order");
  if constexpr (found.first > 0) {
    return call_with<typename Ops::template At<found.second>>(args...);
  } else {
    return {};
  }
}

// As in PyTorch, a dimension may stand before an index: `gather(x, 1, index)`.
template <const std::string_view& Name, std::integral Dim, std::same_as<Proxy> Index, class... Rest>
  requires(Name.starts_with("gather") || Name.starts_with("scatter") || Name.starts_with("index_"))
constexpr Proxy call_by_name(const Proxy& self, const Dim& dim, const Index& index, const Rest&... source) {
  return call_by_name<Name>(self, index, source..., dim);
}

}  // namespace metafx::detail

// The second form is for a list in braces: `flip(x, {0, 1})`.
#define METAFX_OP_FUNCTION(function)                                                           \
  namespace detail::op_names {                                                                 \
  inline constexpr std::string_view function = #function;                                      \
  }                                                                                            \
  template <class... Args>                                                                     \
    requires(detail::Proxies<Args> || ...)                                                     \
  constexpr Proxy function(const Args&... args) {                                              \
    return detail::call_by_name<detail::op_names::function>(args...);                          \
  }                                                                                            \
  template <std::same_as<Proxy> P, class... Rest>                                              \
  constexpr Proxy function(const P& x, std::initializer_list<Int> list, const Rest&... rest) { \
    return detail::call_by_name<detail::op_names::function>(x, Dims(list), rest...);           \
  }
