#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/support/text.hpp>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::cli {

// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`, whatever their case.
inline std::size_t edit_distance(std::string_view first, std::string_view second) {
  const std::string a = detail::lower_case(first);
  const std::string b = detail::lower_case(second);
  const auto same = [&](std::size_t i, std::size_t j) { return a[i - 1] == b[j - 1]; };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  std::vector<std::size_t> above;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

// " (did you mean X?)" for the nearest of `names`, or nothing if none is near or begins with `given`.
inline std::string suggestion(std::string_view given, const std::vector<std::string_view>& names) {
  const auto distance = [&](std::string_view name) {
    return given.size() > 3 && name.starts_with(given) ? 1 : edit_distance(given, name);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  const std::size_t letters = given.size() - std::min(given.find_first_not_of('-'), given.size());
  const bool is_near = nearest != names.end() && distance(*nearest) <= (letters + 1) / 3;
  return is_near ? detail::concat(" (did you mean ", *nearest, "?)") : "";
}

}  // namespace metafx::cli
