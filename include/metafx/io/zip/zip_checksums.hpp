#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <metafx/io/zip/crc32.hpp>
#include <metafx/support/file.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>

namespace metafx::detail {

// A zip archive ends with its directory and a comment of up to 64 KiB.
inline constexpr std::uintmax_t zip_tail_bytes = 66'000;

// The checksums in the directory of a zip archive. LibTorch's reader neither checks them nor tells them.
class ZipChecksums {
 public:
  explicit ZipChecksums(const std::filesystem::path& file) {
    const std::string directory = read_directory(file);
    constexpr std::size_t fixed_part = 46;
    for (std::string_view entry = directory; entry.starts_with("PK\x01\x02");) {
      const std::size_t name_size = number(entry, 28, 2);
      const std::size_t entry_size = fixed_part + name_size + number(entry, 30, 2) + number(entry, 32, 2);
      require_intact(entry_size <= entry.size());
      std::string_view name = entry.substr(fixed_part, name_size);
      take_until(name, "/");
      by_record_.emplace(name, static_cast<std::uint32_t>(number(entry, 16, 4)));
      entry.remove_prefix(entry_size);
    }
  }

  // `record` is a path below the top folder. PyTorch writes a zero where it was told to compute no checksum.
  void check(std::string_view record, std::string_view bytes) const {
    const auto found = by_record_.find(record);
    require_intact(found != by_record_.end());
    require<Error>(found->second == 0 || found->second == crc32(bytes), "the archive is damaged, as ", record,
                   " does not match its checksum: download or copy it again");
  }

 private:
  static void require_intact(bool holds) {
    require<Error>(holds, "the archive's directory is damaged: download or copy it again");
  }

  // Little-endian.
  static std::uint64_t number(std::string_view bytes, std::size_t offset, std::size_t size) {
    require_intact(offset + size <= bytes.size());
    std::uint64_t value = 0;
    for (std::size_t i = size; i-- > 0;) value = (value << 8U) | static_cast<unsigned char>(bytes[offset + i]);
    return value;
  }

  // The archive ends with a record that says where its directory is. A large one has a 64-bit record before that.
  static std::string read_directory(const std::filesystem::path& file) {
    const std::string tail = read_tail(file, zip_tail_bytes);
    const std::size_t end = tail.rfind("PK\x05\x06");
    require_intact(end != std::string::npos);
    constexpr std::size_t locator_size = 20;
    if (end >= locator_size && std::string_view(tail).substr(end - locator_size).starts_with("PK\x06\x07")) {
      const std::string wide_end = read_part(file, number(tail, end - locator_size + 8, 8), 56);
      return read_part(file, number(wide_end, 48, 8), number(wide_end, 40, 8));
    }
    return read_part(file, number(tail, end + 16, 4), number(tail, end + 12, 4));
  }

  std::map<std::string, std::uint32_t, std::less<>> by_record_;
};

}  // namespace metafx::detail
