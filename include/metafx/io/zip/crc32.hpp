#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace metafx::detail {

// Table `k` has the effect of a byte that `k` more bytes follow.
struct Crc32Tables {
  static constexpr std::size_t stride = 16;

  Crc32Tables() {
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? 0xedb88320U : 0U);
      after[0][byte] = crc;
    }
    for (std::size_t k = 1; k < stride; ++k) {
      for (std::size_t byte = 0; byte < 256; ++byte)
        after[k][byte] = (after[k - 1][byte] >> 8U) ^ after[0][after[k - 1][byte] & 0xffU];
    }
  }

  std::array<std::array<std::uint32_t, 256>, stride> after{};
};

// The checksum of zip archives. LibTorch has one but offers no header for it, and zlib would be one more library for
// every user to link.
inline std::uint32_t crc32(std::string_view bytes) {
  static const Crc32Tables tables;
  constexpr std::size_t stride = Crc32Tables::stride;
  const auto byte = [&](std::size_t at) -> std::uint32_t { return static_cast<unsigned char>(bytes[at]); };
  std::uint32_t crc = UINT32_MAX;
  for (; bytes.size() >= stride; bytes.remove_prefix(stride)) {
    std::uint32_t next = 0;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < stride; ++i)
      next ^= tables.after[stride - 1 - i][byte(i) ^ (i < 4 ? (crc >> (8 * i)) & 0xffU : 0U)];
    crc = next;
  }
  for (std::size_t i = 0; i < bytes.size(); ++i) crc = (crc >> 8U) ^ tables.after[0][(crc ^ byte(i)) & 0xffU];
  return ~crc;
}

}  // namespace metafx::detail
