#pragma once

// Python's arithmetic on sizes, under the names that exported graphs and SymPy expressions give it.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <metafx/meta/scalar.hpp>
#include <metafx/support/text.hpp>
#include <span>
#include <string_view>

namespace metafx::detail {
namespace size_arithmetic {

inline bool are_integers(Scalar a, Scalar b) { return !a.is_floating_point() && !b.is_floating_point(); }
inline bool truth(Scalar a) { return a.to_double() != 0; }

template <class Compare>
Scalar compare(Scalar a, Scalar b) {
  return are_integers(a, b) ? Compare()(a.to_int(), b.to_int()) : Compare()(a.to_double(), b.to_double());
}

template <Int (*Exact)(Int, Int), class Inexact>
Scalar combine(Scalar a, Scalar b) {
  return are_integers(a, b) ? Scalar(Exact(a.to_int(), b.to_int())) : Scalar(Inexact()(a.to_double(), b.to_double()));
}

inline constexpr auto add = &combine<checked_add, std::plus<>>;
inline constexpr auto subtract = &combine<checked_sub, std::minus<>>;
inline constexpr auto multiply = &combine<checked_mul, std::multiplies<>>;

inline Scalar divide(Scalar a, Scalar b) {
  require<Error>(truth(b), "division of ", a, " by zero");
  return a.to_double() / b.to_double();
}

inline Scalar floor_divide(Scalar a, Scalar b) {
  return are_integers(a, b) ? Scalar(floor_div(a.to_int(), b.to_int())) : Scalar(std::floor(divide(a, b).to_double()));
}

inline Scalar modulo(Scalar a, Scalar b) { return subtract(a, multiply(floor_divide(a, b), b)); }

inline Scalar power(Scalar base, Scalar exponent) {
  if (!are_integers(base, exponent) || exponent.to_int() < 0) return std::pow(base.to_double(), exponent.to_double());
  Int result = 1;
  Int square = base.to_int();
  for (Int bits = exponent.to_int(); bits > 0; bits /= 2) {
    if (bits % 2 == 1) result = checked_mul(result, square);
    if (bits > 1) square = checked_mul(square, square);
  }
  return result;
}

inline Scalar smaller(Scalar a, Scalar b) { return truth(compare<std::less<>>(b, a)) ? b : a; }
inline Scalar larger(Scalar a, Scalar b) { return truth(compare<std::less<>>(a, b)) ? b : a; }

template <class Bitwise>
Scalar bitwise(Scalar a, Scalar b) {
  const Int bits = Bitwise()(a.to_int(), b.to_int());
  return a.dtype() == DType::Bool && b.dtype() == DType::Bool ? Scalar(bits != 0) : Scalar(bits);
}

template <class Function>
struct Named {
  std::string_view names;
  Function* function;
};

inline constexpr auto unary = std::to_array<Named<Scalar(Scalar)>>({
    {"pos Integer Identity sym_sum", [](Scalar a) { return a; }},
    {"neg", [](Scalar a) { return subtract(0, a); }},
    {"abs Abs", [](Scalar a) { return larger(a, subtract(0, a)); }},
    {"round RoundToInt", [](Scalar a) { return Scalar(floor_to_int(std::nearbyint(a.to_double()))); }},
    {"log2 OpaqueUnaryFn_log2", [](Scalar a) { return Scalar(std::log2(a.to_double())); }},
    {"sym_not Not", [](Scalar a) { return Scalar(!truth(a)); }},
    {"sym_float ToFloat", [](Scalar a) { return Scalar(a.to_double()); }},
    {"sym_int trunc TruncToInt", [](Scalar a) { return Scalar(a.to_int()); }},
    {"floor FloorToInt", [](Scalar a) { return a.is_floating_point() ? Scalar(floor_to_int(a.to_double())) : a; }},
    {"ceil ceiling CeilToInt", [](Scalar a) { return a.is_floating_point() ? Scalar(ceil_to_int(a.to_double())) : a; }},
    {"sqrt sym_sqrt _sym_sqrt OpaqueUnaryFn_sqrt", [](Scalar a) { return Scalar(std::sqrt(a.to_double())); }},
});

// With more than two arguments, these fold from the left.
inline constexpr auto binary = std::to_array<Named<Scalar(Scalar, Scalar)>>({
    {"add Add sym_sum", add},
    {"sub", subtract},
    {"mul Mul", multiply},
    {"truediv Rational IntTrueDiv FloatTrueDiv", &divide},
    {"floordiv FloorDiv CleanDiv", &floor_divide},
    {"mod Mod PythonMod", &modulo},
    {"pow Pow PowByNatural FloatPow", &power},
    {"lshift", [](Scalar a, Scalar b) { return multiply(a, power(2, b)); }},
    {"rshift", [](Scalar a, Scalar b) { return floor_divide(a, power(2, b)); }},
    {"min sym_min Min", &smaller},
    {"max sym_max Max", &larger},
    {"and_ And", &bitwise<std::bit_and<>>},
    {"or_ Or", &bitwise<std::bit_or<>>},
    {"eq", &compare<std::equal_to<>>},
    {"ne", &compare<std::not_equal_to<>>},
    {"lt", &compare<std::less<>>},
    {"le", &compare<std::less_equal<>>},
    {"gt", &compare<std::greater<>>},
    {"ge", &compare<std::greater_equal<>>},
});

template <class Function, std::size_t Count>
Function* find(const std::array<Named<Function>, Count>& table, std::string_view name) {
  for (auto [names, function] : table) {
    while (!names.empty()) {
      if (take_until(names, " ") == name) return function;
    }
  }
  return nullptr;
}

}  // namespace size_arithmetic

inline Scalar apply_size_function(std::string_view name, std::span<const Scalar> arguments) {
  using size_arithmetic::find;
  if (const auto function = find(size_arithmetic::unary, name); function != nullptr && arguments.size() == 1) {
    return function(arguments[0]);
  }
  if (name == "sym_ite" && arguments.size() == 3) return arguments[size_arithmetic::truth(arguments[0]) ? 1 : 2];
  const auto function = find(size_arithmetic::binary, name);
  require<Error>(function != nullptr && arguments.size() >= 2, "cannot compute the size function '", name, "' of ",
                 arguments.size(), " arguments");
  Scalar result = arguments[0];
  for (const Scalar argument : arguments.subspan(1)) result = function(result, argument);
  return result;
}

}  // namespace metafx::detail
