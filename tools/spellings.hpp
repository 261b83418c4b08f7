#pragma once

// Numbers, names and sizes as people type them.

#include <CLI/CLI.hpp>
#include <charconv>
#include <metafx/support/parse_bytes.hpp>
#include <metafx/support/spellings.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>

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
