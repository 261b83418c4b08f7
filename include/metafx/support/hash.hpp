#pragma once

#include <cstdint>
#include <string_view>

namespace metafx::detail {

// FNV-1a, which unlike std::hash is constexpr and the same in every build.
inline constexpr std::uint64_t hash_seed = 0xcbf29ce484222325;

constexpr std::uint64_t hash_mix(std::uint64_t hash, std::uint64_t value) { return (hash ^ value) * 0x100000001b3; }

constexpr std::uint64_t hash_text(std::string_view text, std::uint64_t hash = hash_seed) {
  for (const char c : text) hash = hash_mix(hash, static_cast<unsigned char>(c));
  return hash;
}

}  // namespace metafx::detail
