#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <metafx/support/error.hpp>
#include <string>
#include <system_error>

namespace metafx::detail {

inline std::ifstream open_file(const std::filesystem::path& file) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(file, error);
  require<Error>(!error, error.message());
  require<Error>(!std::filesystem::is_directory(status), "it is a folder: name a file in it");
  require<Error>(std::filesystem::is_regular_file(status), "it is not a file");
  std::ifstream stream(file, std::ios::binary);
  require<Error>(stream.is_open(), "it cannot be opened for reading");
  return stream;
}

// The `count` bytes from `first` on, as far as the file has them.
inline std::string read_part(const std::filesystem::path& file, std::uintmax_t first, std::uintmax_t count) {
  std::ifstream stream = open_file(file);
  const std::uintmax_t size = std::filesystem::file_size(file);
  first = std::min(first, size);
  std::string bytes(std::min(count, size - first), '\0');
  require<Error>(stream.seekg(static_cast<std::streamoff>(first)).read(bytes.data(), std::ssize(bytes)).good(),
                 "it cannot be read");
  return bytes;
}

inline std::string read_head(const std::filesystem::path& file, std::uintmax_t count) {
  return read_part(file, 0, count);
}

inline std::string read_tail(const std::filesystem::path& file, std::uintmax_t count) {
  const std::uintmax_t size = std::filesystem::file_size(file);
  return read_part(file, size - std::min(size, count), count);
}

inline bool is_pipe(const std::filesystem::path& file) {
  std::error_code missing;
  return std::filesystem::is_fifo(file, missing);
}

// It may be a pipe.
inline std::string read_file(const std::filesystem::path& file, std::uintmax_t most_bytes) {
  if (is_pipe(file)) {
    std::ifstream stream(file, std::ios::binary);
    std::string bytes;
    for (std::array<char, 1U << 16U> block{}; stream.read(block.data(), block.size()).gcount() > 0;) {
      bytes.append(block.data(), static_cast<std::size_t>(stream.gcount()));
      require<Error>(bytes.size() <= most_bytes, "it has more bytes than the limit of ", most_bytes);
    }
    return bytes;
  }
  std::error_code named_by_open_file;
  const std::uintmax_t size = std::filesystem::file_size(file, named_by_open_file);
  require<Error>(named_by_open_file || size <= most_bytes, "it has ", size, " bytes, more than the limit of ",
                 most_bytes);
  return read_head(file, most_bytes);
}

}  // namespace metafx::detail
