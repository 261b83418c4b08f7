#pragma once

// Numbers, names and sizes as people type them.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <metafx/support/parse_bytes.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "subject.hpp"

namespace metafx::cli {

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

// What a name is in our own words: PyTorch's and other spellings of a dtype, a device or a choice.
inline std::string usual_spelling(std::string_view text) {
  static constexpr auto others =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"long", "int64"},
                                                                    {"int", "int32"},
                                                                    {"short", "int16"},
                                                                    {"double", "float64"},
                                                                    {"fp64", "float64"},
                                                                    {"float", "float32"},
                                                                    {"fp32", "float32"},
                                                                    {"half", "float16"},
                                                                    {"fp16", "float16"},
                                                                    {"bf16", "bfloat16"},
                                                                    {"gpu", "cuda"},
                                                                    {"cross_entropy", "cross-entropy"},
                                                                    {"crossentropy", "cross-entropy"},
                                                                    {"min_cut", "min-cut"},
                                                                    {"mincut", "min-cut"}});
  std::string name = detail::lower_case(detail::trimmed(text));
  if (name.starts_with("torch.")) name.erase(0, name.rfind('.') + 1);
  if (name.starts_with("cuda:") && name.size() > 5 && std::ranges::all_of(name.substr(5), detail::is_digit))
    return "cuda";
  for (const auto& [other, usual] : others) {
    if (name == other) return std::string(usual);
  }
  return name;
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
