#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <metafx/op/any_op.hpp>
#include <metafx/op/op_set.hpp>
#include <metafx/support/overloaded.hpp>
#include <type_traits>
#include <utility>

namespace metafx {
namespace detail {

// The catch-all of a visitor. It has no call operator that takes an op, so it never competes with a handler.
template <class Result>
struct Otherwise {
  Result value;

  void operator()(Otherwise) = delete;
  [[nodiscard]] constexpr Result fallback() const { return value; }
};

template <>
struct Otherwise<void> {
  template <class Result>
  constexpr Otherwise<Result> operator()(Result value) const {
    return {std::move(value)};
  }
};

struct DoNothing {
  void operator()(DoNothing) = delete;
  constexpr void fallback() const {}
};

template <class Handler>
constexpr auto as_handler(Handler handler) {
  if constexpr (std::is_same_v<Handler, Otherwise<void>>) {
    return DoNothing{};
  } else {
    return handler;
  }
}

template <class... Handlers>
constexpr auto make_visitor(Handlers... handlers) {
  return Overloaded{as_handler(std::move(handlers))...};
}

// It is asked of every op, and std::invocable would instantiate several classes for each.
template <class Visitor, class T>
concept Handles = requires(Visitor& visitor, const T& subject) { visitor(subject); };

template <class Visitor, class T>
constexpr decltype(auto) handle(Visitor& visitor, const T& subject) {
  if constexpr (Handles<Visitor, T>) {
    return visitor(subject);
  } else {
    static_assert(
        requires { visitor.fallback(); },
        "the visitor has no handler for this type: add one, or end with metafx::otherwise");
    return visitor.fallback();
  }
}

template <class Visitor>
using VisitResult = decltype(handle(std::declval<Visitor&>(), std::declval<const Opaque&>()));

// Stands for every op that is left to `otherwise`, so that a visitor costs code only for the ops that it takes.
struct Unhandled {};

template <class Visitor, class T>
constexpr VisitResult<Visitor> unpack_and_handle(Visitor& visitor, [[maybe_unused]] const AnyOp& op) {
  if constexpr (std::is_same_v<T, Unhandled>) {
    return visitor.fallback();
  } else {
    return handle(visitor, op.get<T>());
  }
}

template <class Visitor, class T>
concept LeavesOut = requires(Visitor& visitor) { visitor.fallback(); } && !Handles<Visitor, T>;

template <class Visitor, class... Ops>
inline constexpr std::array<VisitResult<Visitor> (*)(Visitor&, const AnyOp&), sizeof...(Ops)> jump_table{
    &unpack_and_handle<Visitor, std::conditional_t<LeavesOut<Visitor, Ops>, Unhandled, Ops>>...};

template <class... Ops, class Visitor>
constexpr VisitResult<Visitor> dispatch(OpSet<Ops...> /*set*/, const AnyOp& op, Visitor& visitor) {
  if (op.is<Opaque>()) return jump_table<Visitor, Opaque>[0](visitor, op);
  const OpInfo& info = info_of(op);
  const std::size_t position = op_index<Ops...>.position_of(info.id);
  require<Error>(position < sizeof...(Ops), "op ", info.name, " is not in the op set that is being visited");
  return jump_table<Visitor, Ops...>[position](visitor, op);
}

}  // namespace detail

/// Ends a list of handlers. `otherwise` ignores what they do not take, and `otherwise(value)` returns `value`.
inline constexpr detail::Otherwise<void> otherwise{};

/// Calls the handler that best matches the type of `op`, which may take a family such as `ops::Unary`.
/// Handlers that miss `Opaque` or an op of `Ops` do not compile, unless they end with `otherwise`.
template <class Ops = DefaultOps, class... Handlers>
constexpr decltype(auto) visit(const AnyOp& op, Handlers... handlers) {
  auto visitor = detail::make_visitor(std::move(handlers)...);
  return detail::dispatch(typename Ops::Set(), op, visitor);
}

}  // namespace metafx
