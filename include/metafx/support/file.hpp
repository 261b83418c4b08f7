#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <metafx/support/error.hpp>
#include <random>
#include <string>
#include <system_error>

namespace metafx::detail {

// Writes beside `file` and then renames, so that a reader or a failure never meets half a file.
template <class Write>
void write_atomically(const std::filesystem::path& file, const Write& write) {
  std::error_code error;
  const std::filesystem::path target =
      std::filesystem::is_symlink(file, error) ? std::filesystem::weakly_canonical(file, error) : file;
  require<Error>(!std::filesystem::exists(target, error) || std::filesystem::is_regular_file(target, error),
                 file.string(), " cannot be replaced: it is not a file");
  const std::filesystem::path partial = target.parent_path() / concat(".metafx-", std::random_device()(), ".tmp");
  try {
    std::ofstream out(partial, std::ios::binary);
    if (out.is_open()) write(out);
    out.close();
    require<Error>(out.good(), file.string(), " cannot be written: ", std::generic_category().message(errno));
    std::filesystem::rename(partial, target, error);
    require<Error>(!error, file.string(), " cannot be written: ", error.message());
  } catch (...) {
    std::filesystem::remove(partial, error);
    throw;
  }
}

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

inline std::string read_file(const std::filesystem::path& file, std::uintmax_t most_bytes) {
  std::ifstream stream = open_file(file);
  const std::uintmax_t size = std::filesystem::file_size(file);
  require<Error>(size <= most_bytes, "it has ", size, " bytes, more than the limit of ", most_bytes);
  std::string bytes(size, '\0');
  require<Error>(stream.read(bytes.data(), static_cast<std::streamsize>(size)).good(), "it cannot be read");
  return bytes;
}

}  // namespace metafx::detail
