#pragma once

// Patterns for the paths of modules, in which equal layers are one.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

constexpr bool is_layer_number(std::string_view part) { return !part.empty() && std::ranges::all_of(part, is_digit); }

// With `*` for each number: `layers.*.mlp`.
inline std::string pattern_of(std::string_view path) {
  std::string pattern;
  while (!path.empty()) {
    const std::string_view part = take_until(path, ".");
    pattern.append(is_layer_number(part) ? "*" : part).append(path.empty() ? "" : ".");
  }
  return pattern;
}

// Whether the last parts of `path` are those of `pattern`, in which `*` is any one part and `0..15` a range of numbers.
inline bool ends_like(std::string_view path, std::string_view pattern) {
  const auto number_in = [](std::string_view digits) {
    long number = -1;
    std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), number);
    return number;
  };
  for (; !pattern.empty(); path = before_last(path, "."), pattern = before_last(pattern, ".")) {
    const std::string_view part = after_last(path, ".");
    const std::string_view wanted = after_last(pattern, ".");
    if (path.empty()) return false;
    if (is_layer_number(wanted) && before_last(pattern, ".").ends_with('.')) {
      pattern = before_last(pattern, "..");
      const long number = is_layer_number(part) ? number_in(part) : -1;
      if (number < std::max(number_in(after_last(pattern, ".")), 0L) || number > number_in(wanted)) return false;
    } else if (wanted != "*" && wanted != part) {
      return false;
    }
  }
  return true;
}

}  // namespace metafx::detail
