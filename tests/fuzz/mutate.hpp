#pragma once

#include <algorithm>
#include <array>
#include <metafx/support/text.hpp>
#include <random>
#include <string>
#include <vector>

namespace metafx::fuzz {

// Each number, string, list and object of a JSON text.
inline std::vector<std::string_view> values_in(std::string_view json) {
  std::vector<std::string_view> values;
  std::vector<std::size_t> open;
  for (std::size_t at = 0, end = 0; at < json.size(); at = end) {
    end = at + 1;
    const char c = json[at];
    if (c == '"') end = std::min(json.find('"', end), json.size() - 1) + 1;
    if (c == '-' || detail::is_digit(c)) end = std::min(json.find_first_not_of("0123456789.e-", at), json.size());
    if (c == '"' || c == '-' || detail::is_digit(c)) values.push_back(json.substr(at, end - at));
    if (c == '[' || c == '{') open.push_back(at);
    if ((c != ']' && c != '}') || open.empty()) continue;
    values.push_back(json.substr(open.back(), end - open.back()));
    open.pop_back();
  }
  return values;
}

// Changes one value and leaves the syntax alone, which random bytes seldom do.
inline std::string with_other_value(std::string json, std::minstd_rand& random) {
  const std::vector<std::string_view> values = values_in(json);
  if (values.empty()) return json;
  const auto pick = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const std::string_view old = pick(values);
  std::string_view other = pick(values);
  for (int tries = 0; tries < 20 && other.front() != old.front(); ++tries) other = pick(values);
  static constexpr std::array numbers{"0",
                                      "1",
                                      "2",
                                      "3",
                                      "7",
                                      "13",
                                      "-1",
                                      "-2",
                                      "-5",
                                      "0.5",
                                      "65536",
                                      "2147483648",
                                      "4294967295",
                                      "3037000500",
                                      "4611686018427387904",
                                      "9223372036854775807",
                                      "-9223372036854775808",
                                      "1e300",
                                      "null"};
  std::string replacement(other);
  if (old.front() == '-' || detail::is_digit(old.front())) replacement = pick(numbers);
  if (old.front() == '[' && random() % 2 == 0) replacement = "[]";
  return json.replace(static_cast<std::size_t>(old.data() - json.data()), old.size(), replacement);
}

}  // namespace metafx::fuzz
