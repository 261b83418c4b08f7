#pragma once

// Numbers, names and sizes as people type them.

#include <CLI/CLI.hpp>
#include <charconv>
#include <metafx/support/parse_bytes.hpp>
#include <metafx/support/spellings.hpp>
#include <metafx/support/text.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "subject.hpp"

namespace metafx::cli {

using detail::usual_spelling;

// Decimal only: CLI11's own conversion would read 010 as eight.
inline Int parse_count(const std::string& option, std::string_view text, Int least) {
  Int count = 0;
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, count);
  if (error != std::errc() || end != last || count < least) {
    throw CLI::ValidationError(option, detail::concat('\'', text, "' is not a whole number of at least ", least));
  }
  return count;
}

// `1,2,4`, or ranges among them: `1..64` for each number, `8..64:8` in steps, and `1..64:x2` for doubling.
inline std::vector<Int> parse_counts(const std::string& option, std::string_view text) {
  constexpr std::size_t most = 100'000;
  std::set<Int> counts;
  if (detail::trimmed(text).empty()) throw CLI::ValidationError(option, "the form is 1,2,4 or 1..64");
  while (!(text = detail::trimmed(text)).empty()) {
    std::string_view step = detail::take_until(text, ",");
    std::string_view range = detail::take_until(step, ":");
    const bool is_range = range.find("..") != std::string_view::npos;
    const Int first = parse_count(option, detail::trimmed(detail::take_until(range, "..")), 1);
    const Int last = is_range ? parse_count(option, detail::trimmed(range), first) : first;
    step = detail::trimmed(step);
    const bool multiplies = step.starts_with('x');
    const Int by = step.empty() ? 1 : parse_count(option, step.substr(multiplies ? 1 : 0), multiplies ? 2 : 1);
    for (Int count = first;; count = multiplies ? count * by : count + by) {
      counts.insert(count);
      if (counts.size() > most)
        throw CLI::ValidationError(option, detail::concat("there are more than ", most, " sizes"));
      if (count > (multiplies ? last / by : last - by)) break;
    }
  }
  return {counts.begin(), counts.end()};
}

// `4,2048`, `4x2048`, `[4, 2048]` or `(4,)`.
inline Dims parse_sizes(std::string_view text) {
  text = detail::trimmed(text);
  if ((text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'))) {
    text = detail::trimmed(text.substr(1, text.size() - 2));
  } else if (text.empty() || text.ends_with(',') || text.ends_with('x')) {
    throw CLI::ValidationError("--input", "a size is missing: the form is NAME=4,2048");
  }
  const std::string_view separator = text.find(',') == std::string_view::npos ? "x" : ",";
  Dims sizes;
  while (!text.empty()) {
    if (sizes.size() == max_rank)
      throw CLI::ValidationError("--input", detail::concat("more than ", max_rank, " sizes"));
    sizes.push_back(parse_count("--input", detail::trimmed(detail::take_until(text, separator)), 0));
  }
  return sizes;
}

// `NAME=SIZES`, and then a dtype, `grad` or `no-grad`, each after a colon.
inline void parse_input(std::string_view text, SubjectOptions& subject) {
  std::string_view rest = text;
  const std::string name(detail::trimmed(detail::take_until(rest, "=")));
  if (name.empty() || rest.empty())
    throw CLI::ValidationError("--input", detail::concat('\'', text, "' is not of the form NAME=4,2048"));
  if (!subject.sizes.inputs.try_emplace(name, parse_sizes(detail::take_until(rest, ":"))).second)
    throw CLI::ValidationError("--input", name + " is given twice");
  while (!rest.empty()) {
    const std::string_view given = detail::take_until(rest, ":");
    const std::string word = usual_spelling(given);
    if (word == "grad" || word == "no-grad") {
      subject.sizes.requires_grad[name] = word == "grad";
    } else if (const std::optional<DType> dtype = detail::dtype_named(word)) {
      subject.dtypes[name] = *dtype;
    } else {
      throw CLI::ValidationError(
          "--input",
          detail::concat('\'', given, "' is no dtype, as float32 and int64 are, and neither grad nor no-grad"));
    }
  }
}

}  // namespace metafx::cli
