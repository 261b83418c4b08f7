#pragma once

#include <algorithm>
#include <array>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace metafx::detail {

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
                                                                    {"8bit", "int8"},
                                                                    {"8-bit", "int8"},
                                                                    {"4bit", "int4"},
                                                                    {"4-bit", "int4"},
                                                                    {"nf4", "int4"},
                                                                    {"adamw_8bit", "adamw-8bit"},
                                                                    {"adamw8bit", "adamw-8bit"},
                                                                    {"gpu", "cuda"},
                                                                    {"cross_entropy", "cross-entropy"},
                                                                    {"crossentropy", "cross-entropy"},
                                                                    {"min_cut", "min-cut"},
                                                                    {"mincut", "min-cut"}});
  std::string name = lower_case(trimmed(text));
  if (name.starts_with("torch.")) name.erase(0, name.rfind('.') + 1);
  if (name.starts_with("cuda:") && name.size() > 5 && std::ranges::all_of(name.substr(5), is_digit)) return "cuda";
  for (const auto& [other, usual] : others) {
    if (name == other) return std::string(usual);
  }
  return name;
}

}  // namespace metafx::detail
