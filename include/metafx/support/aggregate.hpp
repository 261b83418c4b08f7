#pragma once

// The members of a plain struct. Boost.PFR does this too, but Debian 12's Boost is older than that.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

namespace metafx::detail {

inline constexpr std::size_t most_members = 24;

// Initialises a member of any type for which `Wanted::template holds` is true.
template <class Wanted>
struct Initializer {
  template <class Member>
    requires(Wanted::template holds<Member>)
  operator Member() const;
};

struct AnyMember {
  template <class Member>
  static constexpr bool holds = true;
};

// Whether `T` can be made of as many initialisers as there are positions, of which that at `Asked` is a wanted one.
template <class T, class Wanted, std::size_t Asked, std::size_t... Position>
constexpr bool is_initialized_by(std::index_sequence<Position...> /*positions*/) {
  return requires { T{Initializer<std::conditional_t<Position == Asked, Wanted, AnyMember>>()...}; };
}

template <class T, std::size_t Count = most_members + 1>
constexpr std::size_t member_count() {
  if constexpr (Count == 0 || is_initialized_by<T, AnyMember, 0>(std::make_index_sequence<Count>())) {
    return Count;
  } else {
    return member_count<T, Count - 1>();
  }
}

// Unlike `members_of`, it can be asked of every aggregate, also of one with a base or an array.
template <class T, class Wanted>
constexpr bool has_member() {
  return []<std::size_t... Position>(std::index_sequence<Position...> /*positions*/) {
    return (is_initialized_by<T, Wanted, Position>(std::index_sequence<Position...>()) || ...);
  }(std::make_index_sequence<member_count<T>()>());
}

#define METAFX_TIE_IF(count, ...)                                    \
  if constexpr (member_count<std::remove_const_t<T>>() == (count)) { \
    auto& [__VA_ARGS__] = object;                                    \
    return std::tie(__VA_ARGS__);                                    \
  }

// A tuple of references.
template <class T>
constexpr auto members_of(T& object) {
  static_assert(member_count<std::remove_const_t<T>>() <= most_members, "a struct of tensors has at most 24 members");
  METAFX_TIE_IF(1, a)
  METAFX_TIE_IF(2, a, b)
  METAFX_TIE_IF(3, a, b, c)
  METAFX_TIE_IF(4, a, b, c, d)
  METAFX_TIE_IF(5, a, b, c, d, e)
  METAFX_TIE_IF(6, a, b, c, d, e, f)
  METAFX_TIE_IF(7, a, b, c, d, e, f, g)
  METAFX_TIE_IF(8, a, b, c, d, e, f, g, h)
  METAFX_TIE_IF(9, a, b, c, d, e, f, g, h, i)
  METAFX_TIE_IF(10, a, b, c, d, e, f, g, h, i, j)
  METAFX_TIE_IF(11, a, b, c, d, e, f, g, h, i, j, k)
  METAFX_TIE_IF(12, a, b, c, d, e, f, g, h, i, j, k, l)
  METAFX_TIE_IF(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  METAFX_TIE_IF(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  METAFX_TIE_IF(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  METAFX_TIE_IF(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  METAFX_TIE_IF(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  METAFX_TIE_IF(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  METAFX_TIE_IF(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  METAFX_TIE_IF(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  METAFX_TIE_IF(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  METAFX_TIE_IF(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  METAFX_TIE_IF(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
  METAFX_TIE_IF(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
}

#undef METAFX_TIE_IF

}  // namespace metafx::detail
