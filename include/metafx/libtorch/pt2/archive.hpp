#pragma once

// The zip files that PyTorch writes.

#include <ATen/ops/empty.h>
#include <caffe2/serialize/inline_container.h>

#include <filesystem>
#include <fstream>
#include <metafx/io/pt2/file_kind.hpp>
#include <metafx/io/zip/zip_checksums.hpp>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/support/file.hpp>
#include <optional>
#include <string>

namespace metafx::detail {

class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& file) : reader_(opened(file)), checksums_(file) {}

  std::vector<std::string> records() { return reader_.getAllRecords(); }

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
    checksums_.check(record, bytes);
    return bytes;
  }

  c10::Storage read_storage(const std::string& record) {
    const at::Tensor bytes = at::empty({size_of(record).value_or(0)}, at::kByte);
    reader_.getRecord(record, bytes.data_ptr(), bytes.nbytes());
    checksums_.check(record, {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()});
    return bytes.storage();
  }

  // For an archive that LibTorch is to read itself.
  void check_all() {
    for (const std::string& record : records()) {
      if (size_of(record) > 0) read_storage(record);
    }
  }

 private:
  static caffe2::serialize::PyTorchStreamReader opened(const std::filesystem::path& file) {
    require<Error>(file_kind(file) == FileKind::Zip, "it is JSON, not a .pt2 archive: ", how_to_export);
    try {
      return caffe2::serialize::PyTorchStreamReader(file.string());
    } catch (const c10::Error&) {
      fail("it is a zip archive, but damaged or not as PyTorch writes them, with everything in one folder: ",
           how_to_export);
    }
  }

  caffe2::serialize::PyTorchStreamReader reader_;
  ZipChecksums checksums_;
};

// Returns `use(archive)`. An error names the file.
template <class Use>
auto with_archive(const std::filesystem::path& file, const Use& use) {
  try {
    ZipArchive archive(file);
    return use(archive);
  } catch (Error& error) {
    error.prepend(file.string());
    throw;
  } catch (const c10::Error& error) {
    fail(file.string(), ": the archive is damaged or incomplete (", first_line_of(error), ")");
  }
}

}  // namespace metafx::detail
