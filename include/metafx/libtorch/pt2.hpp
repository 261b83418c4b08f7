#pragma once

#include <caffe2/serialize/inline_container.h>

#include <filesystem>
#include <fstream>
#include <metafx/io/exported_program.hpp>
#include <metafx/libtorch/dataless_rule.hpp>
#include <metafx/libtorch/profile.hpp>
#include <optional>
#include <string>
#include <system_error>

namespace metafx {
namespace detail {

class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& file) : reader_(checked(file)) {}

  std::optional<Int> size_of(const std::string& record) {
    if (!reader_.hasRecord(record)) return std::nullopt;
    return static_cast<Int>(reader_.getRecordSize(record));
  }

  std::string read(const std::string& record) {
    constexpr Int limit = Int{1} << 30;
    const Int size = size_of(record).value_or(0);
    require<Error>(size <= limit, record, " has ", size, " bytes, more than the limit of ", limit);
    std::string bytes(to_index(size), '\0');
    reader_.getRecord(record, bytes.data(), bytes.size());
    return bytes;
  }

 private:
  static std::string checked(const std::filesystem::path& file) {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(file, error);
    require<Error>(!error, error.message());
    require<Error>(std::filesystem::is_regular_file(status), "it is not a file");
    std::ifstream stream(file, std::ios::binary);
    require<Error>(stream.is_open(), "it cannot be opened for reading");
    require<Error>(stream.get() == 'P' && stream.get() == 'K',
                   "it is not a .pt2 archive: save one with torch.export.save");
    return file.string();
  }

  caffe2::serialize::PyTorchStreamReader reader_;
};

}  // namespace detail

/// Reads the program in a .pt2 file, with or without weights.
inline ExportedProgram load_program(const std::filesystem::path& file) {
  try {
    return ExportedProgram(detail::ZipArchive(file));
  } catch (const Error& error) {
    detail::fail(file.string(), ": ", error.what());
  } catch (const c10::Error& error) {
    detail::fail(file.string(), ": the archive is damaged or incomplete (", detail::first_line_of(error), ")");
  }
}

/// The forward graph of `program` for `sizes`. LibTorch gives the results of ops that are not in `Ops`.
template <class Ops = DefaultOps>
Graph<Ops> import_graph(const ExportedProgram& program, const InputSizes& sizes = {}) {
  return program.graph<Ops>(sizes, DatalessRule(OpTable::of<Ops>()));
}

/// Profiles one step of an exported program: `profile(load_program("llama.pt2"), {.batch = 8})`.
template <class Ops = DefaultOps>
Profile profile(const ExportedProgram& program, const InputSizes& sizes = {}, StepOptions options = {}) {
  return profile(import_graph<Ops>(program, sizes), options);
}

}  // namespace metafx
