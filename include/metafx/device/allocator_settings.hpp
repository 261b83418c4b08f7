#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <map>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace metafx {

/// The settings of `PYTORCH_CUDA_ALLOC_CONF` that decide how much memory a step takes, under PyTorch's names.
struct AllocatorSettings {
  bool expandable_segments = false;
  /// Larger blocks are not split. Without it, a block of any size may be.
  std::optional<Int> max_split_size_mb{};
  Int max_non_split_rounding_mb = 20;
  Int large_segment_size_mb = 20;
  /// From each size in MiB on, the divisions between two powers of two. The first entry holds for smaller sizes too.
  std::map<Int, Int> roundup_power2_divisions{};

  friend bool operator==(const AllocatorSettings&, const AllocatorSettings&) = default;

  /// Prints those that are not the default, as `parse_allocator_settings` reads them.
  friend std::ostream& operator<<(std::ostream& out, const AllocatorSettings& settings) {
    using detail::concat;
    const AllocatorSettings usual;
    std::vector<std::string> parts;
    if (settings.expandable_segments) parts.emplace_back("expandable_segments:True");
    if (settings.max_split_size_mb) parts.push_back(concat("max_split_size_mb:", *settings.max_split_size_mb));
    if (settings.max_non_split_rounding_mb != usual.max_non_split_rounding_mb)
      parts.push_back(concat("max_non_split_rounding_mb:", settings.max_non_split_rounding_mb));
    if (settings.large_segment_size_mb != usual.large_segment_size_mb)
      parts.push_back(concat("large_segment_size_mb:", settings.large_segment_size_mb));
    std::vector<std::string> ranges;
    ranges.reserve(settings.roundup_power2_divisions.size());
    for (const auto& [size, count] : settings.roundup_power2_divisions) ranges.push_back(concat(size, ':', count));
    if (!ranges.empty()) parts.push_back("roundup_power2_divisions:[" + detail::join(ranges, ",") + ']');
    return out << detail::join(parts, ",");
  }
};

namespace detail {

inline Int setting_number(std::string_view key, std::string_view text, Int least) {
  Int number = 0;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  require<Error>(error == std::errc() && end == std::to_address(text.end()) && number >= least && number <= INT32_MAX,
                 key, " must be a whole number from ", least, " on, not '", text, '\'');
  return number;
}

// "4", or "[256:1,512:2,>:8]", where ">" is the next power of two.
inline std::map<Int, Int> rounding_divisions(std::string_view key, std::string_view text) {
  const auto power_of_two = [&](std::string_view digits, Int least) {
    const Int number = setting_number(key, digits, least);
    require<Error>(std::popcount(to_index(number)) <= 1, key, " takes powers of two, not ", number);
    return number;
  };
  if (!text.starts_with('[')) return {{1, power_of_two(text, 0)}};
  require<Error>(text.ends_with(']'), key, " lacks its ']'");
  std::map<Int, Int> divisions;
  Int size = 1;
  for (text = text.substr(1, text.size() - 2); !text.empty();) {
    std::string_view entry = take_until(text, ",");
    const std::string_view from = take_until(entry, ":");
    size = from == ">" ? checked_mul(size, 2) : power_of_two(from, 1);
    divisions[size] = power_of_two(entry, 0);
  }
  return divisions;
}

// They are for pinned memory, for CUDA graphs, or for a cache that is freed early.
inline bool leaves_need_unchanged(std::string_view key) {
  constexpr std::array others{"garbage_collection_threshold", "release_lock_on_cudamalloc",
                              "graph_capture_record_stream_reuse", "throw_on_cudamalloc_oom"};
  return key.starts_with("pinned_") || std::ranges::find(others, key) != others.end();
}

inline void apply_setting(AllocatorSettings& settings, std::string_view key, std::string_view value) {
  if (key == "expandable_segments") {
    require<Error>(value == "true" || value == "false", key, " must be True or False, not '", value, '\'');
    settings.expandable_segments = value == "true";
  } else if (key == "max_split_size_mb") {
    settings.max_split_size_mb = setting_number(key, value, 20);
  } else if (key == "max_non_split_rounding_mb") {
    settings.max_non_split_rounding_mb = setting_number(key, value, 20);
  } else if (key == "large_segment_size_mb") {
    settings.large_segment_size_mb = setting_number(key, value, 11);
  } else if (key == "roundup_power2_divisions") {
    settings.roundup_power2_divisions = rounding_divisions(key, value);
  } else if (key == "backend") {
    require<Error>(value == "native", "only PyTorch's native allocator is modelled, not the backend ", value);
  } else {
    require<Error>(leaves_need_unchanged(key), "the allocator's setting '", key, "' is not modelled");
  }
}

}  // namespace detail

/// Reads a text such as `"expandable_segments:True,max_split_size_mb:512"`.
inline AllocatorSettings parse_allocator_settings(std::string_view text) {
  std::string plain = detail::lower_case(text);
  std::erase_if(plain, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  AllocatorSettings settings;
  for (std::string_view rest = plain; !rest.empty();) {
    // A list has commas of its own.
    const std::size_t list_end = rest.find('[') < rest.find(',') ? rest.find(']') : 0;
    std::string_view value = rest.substr(0, rest.find(',', list_end));
    rest.remove_prefix(std::min(value.size() + 1, rest.size()));
    const std::string_view key = detail::take_until(value, ":");
    if (!key.empty()) detail::apply_setting(settings, key, value);
  }
  return settings;
}

/// The settings that PyTorch would take from this process's environment.
inline AllocatorSettings allocator_settings_from_environment() {
  for (const char* variable : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    const char* text = std::getenv(variable);
    if (text == nullptr) continue;
    try {
      return parse_allocator_settings(text);
    } catch (Error& error) {
      error.prepend(variable);
      throw;
    }
  }
  return {};
}

}  // namespace metafx
