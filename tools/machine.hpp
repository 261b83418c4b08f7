#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace metafx::cli {

// The number after `label`, or the first one if that is empty.
inline std::optional<Int> number_in(const std::filesystem::path& file, std::string_view label = {}) {
  std::ifstream stream(file);
  for (std::string word; !label.empty() && word != label && stream >> word;) {
  }
  Int number = 0;
  return stream >> number ? std::optional(number) : std::nullopt;
}

// The bytes that this process could still take, under the limit of its container too. Nothing where Linux does not say.
inline std::optional<Int> available_memory() {
  const std::optional<Int> kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  if (!kibibytes) return std::nullopt;
  Int bytes = *kibibytes * 1024;
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    bytes = std::min(bytes, number_in(file).value_or(bytes));
  }
  return bytes;
}

}  // namespace metafx::cli
