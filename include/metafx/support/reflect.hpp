#pragma once

#include <boost/hana/at.hpp>
#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/length.hpp>
#include <cstddef>
#include <string_view>
#include <utility>

namespace metafx {

/// One named member of `Owner`.
template <class Owner, class T>
struct Field {
  std::string_view name;
  T Owner::* member;
};

/// The types are those of the member: `Field{"dim", &Softmax::dim}`.
template <class Owner, class T>
Field(const char*, T Owner::*) -> Field<Owner, T>;

/// The Hana list that reflects a struct: `fields(Field{"dim", &Softmax::dim}, ...)`.
template <class... Fields>
constexpr boost::hana::basic_tuple<Fields...> fields(Fields... list) {
  return boost::hana::basic_tuple<Fields...>(list...);
}

namespace detail {

// Fields are looked up as constants, so reflection leaves no code behind.
template <class T, std::size_t Position>
inline constexpr auto field_at = boost::hana::at_c<Position>(T::attributes);

template <class T>
using FieldPositions = std::make_index_sequence<decltype(boost::hana::length(T::attributes))::value>;

}  // namespace detail
}  // namespace metafx
