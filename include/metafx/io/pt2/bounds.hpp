#pragma once

// Arithmetic on numbers that depend on data. Export names their symbols u0, u1 and so on.

#include <algorithm>
#include <array>
#include <metafx/io/pt2/scope.hpp>
#include <metafx/symbolic/size_arithmetic.hpp>

namespace metafx::detail::pt2 {

inline bool is_from_data(const Binding& binding) { return std::holds_alternative<FromData>(binding); }

inline bool is_from_data(Json recorded_integer) {
  const auto [kind, value] = alternative(recorded_integer);
  return kind == "as_expr" && text(member(value, "expr_str")).find("Symbol('u") != std::string_view::npos;
}

// What `item()` gives. The checks of the program may have fixed it, or given its symbol a range.
inline Binding item_of(Json recorded_integer, Json ranges, const SymbolValues& symbols) {
  if (!is_from_data(recorded_integer)) return Scalar(size(recorded_integer, symbols));
  std::string_view expression = text(member(alternative(recorded_integer).value, "expr_str"));
  if (!take_until(expression, "Symbol('").empty()) return FromData{};
  const std::optional<Json> range = optional_member(ranges, take_until(expression, "'"));
  const std::optional<Json> least = range ? optional_member(*range, "min_val") : std::nullopt;
  const std::optional<Json> most = range ? optional_member(*range, "max_val") : std::nullopt;
  if (!least || integer(*least) < 0) return FromData{};
  return FromData{.most = most ? std::optional<Scalar>(integer(*most)) : std::nullopt, .least = integer(*least)};
}

// The result has a bound if the function cannot fall where an argument from data rises.
inline FromData apply_to_bounds(std::string_view function, std::span<const Binding> arguments, bool is_floating_point) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, function) != names.end();
  };
  const bool rises_with_all =
      is_one_of({"add", "mul", "sym_min", "sym_max", "sym_sum", "sym_float", "sym_int", "trunc", "floor", "ceil"});
  const bool rises_with_first = is_one_of({"sub", "floordiv", "truediv"});
  std::vector<Scalar> values;
  for (const Binding& argument : arguments) {
    const std::optional<Scalar> value = is_from_data(argument) ? std::get<FromData>(argument).most : exact(argument);
    const bool rises = rises_with_all || (rises_with_first && (values.empty() || !is_from_data(argument)));
    if (!value || value->to_double() < 0 || !rises) return {.is_floating_point = is_floating_point};
    values.push_back(*value);
  }
  return {apply_size_function(function, values), is_floating_point};
}

// The value of `argument` that makes a call's results largest.
struct Costliest {
  Scalar value;
  bool decides_sizes = false;
};

inline Costliest costliest(const FromData& number, std::string_view argument) {
  constexpr std::array plain{"other", "value", "alpha", "fill_value", "min", "max", "exponent", "s"};
  if (std::ranges::find(plain, argument) != plain.end()) return {number.is_floating_point ? Scalar(1.0) : Scalar(1)};
  if (argument == "index") return {0};
  if (argument == "start") return {0, true};
  require<Error>(number.most.has_value(), "argument '", argument, "' depends on data, and has no bound: ",
                 "state one in the model, as torch._check(0 <= n) and torch._check(n <= 100) do");
  return {*number.most, true};
}

}  // namespace metafx::detail::pt2
