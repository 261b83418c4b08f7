#pragma once

// Tells what a file is, so that one which holds no model can be refused in a line that says what to do.

#include <algorithm>
#include <filesystem>
#include <metafx/io/zip/zip_checksums.hpp>
#include <metafx/support/file.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

inline constexpr const char* how_to_export = "export the model with torch.export.export and torch.export.save";

enum class FileKind : std::uint8_t { Zip, Json };

// What a file that is neither a zip archive nor JSON holds, by its first bytes. It may be empty.
inline std::string_view foreign_format(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.size() > 9 && head.substr(4, 6) == "\0\0\0\0{\""sv) return "a safetensors file, which has only weights";
  if (head.starts_with("GGUF")) return "a GGUF file, which has only weights";
  if (head.starts_with("\x80\x02") || head.starts_with("\x80\x04") || head.starts_with("\x80\x05"))
    return "a Python pickle, such as an old state dict";
  if (head.starts_with("\x89HDF")) return "an HDF5 file";
  // A protocol buffer that begins with a small version number, and then a name, a graph or an op set.
  const bool is_onnx = head.size() > 2 && head[0] == '\x08' && head[1] > 0 && head[1] < 32 &&
                       "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(head[2]) != std::string_view::npos;
  return is_onnx ? "an ONNX model" : "";
}

// `head` and `tail` are the ends of the file.
inline FileKind file_kind(std::string_view head, std::string_view tail) {
  require<Error>(!head.empty(), "it is empty: download or export it again");
  require<Error>(!head.starts_with("version https://git-lfs"),
                 "it is a Git LFS pointer: fetch the file itself with git lfs pull");
  const std::string_view foreign = foreign_format(head);
  require<Error>(foreign.empty(), "it is ", foreign, ": ", how_to_export);
  if (head.starts_with("PK")) {
    require<Error>(tail.find("PK\x05\x06") != std::string_view::npos,
                   "the archive is damaged or incomplete, as its end is missing: download or copy it again");
    require<Error>(tail.find("serialized_exported_program.json") == std::string_view::npos,
                   "it was exported by PyTorch 2.7 or older: export it again with 2.9 or newer");
    return FileKind::Zip;
  }
  require<Error>(!head.starts_with("\x1f\x8b"), "it is compressed with gzip: unpack it first");
  // After white space, and the marks and zeros of other encodings.
  using namespace std::string_view_literals;
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n\0\xef\xbb\xbf\xfe\xff"sv), head.size()));
  require<Error>(!head.starts_with('<'), "it is a web page, as a failed download leaves: download the file itself");
  require<Error>(head.starts_with('{'), "it is not a .pt2 archive: ", how_to_export);
  return FileKind::Json;
}

inline FileKind file_kind(const std::filesystem::path& file) {
  const std::string head = read_head(file, 256);
  return file_kind(head, read_tail(file, zip_tail_bytes));
}

namespace pt2 {

// The name of the one exported program in `archive`.
std::string program_in(auto& archive) {
  if (archive.size_of("models/model.json")) return "model";
  require<Error>(!archive.size_of("constants.pkl"), "it is a TorchScript file: load it with torch::jit::load");
  require<Error>(!archive.size_of("data.pkl"),
                 "it is a file from torch.save, such as a state dict, and has no graph: ", how_to_export);
  std::vector<std::string> programs;
  bool is_compiled = false;
  if constexpr (requires { archive.records(); }) {
    for (const std::string& record : archive.records()) {
      if (record.starts_with("models/") && record.ends_with(".json"))
        programs.emplace_back(before_last(after_last(record, "models/"), "."));
      is_compiled = is_compiled || record.starts_with("data/aotinductor/");
    }
  }
  if (programs.size() == 1) return programs.front();
  require<Error>(programs.empty(), "it has several programs (", join(programs), "): save each with torch.export.save");
  fail(is_compiled ? "it is an AOTInductor package, which has compiled code and no graph"
                   : "it has no exported program (models/model.json)",
       ": save the program with torch.export.save");
}

}  // namespace pt2

}  // namespace metafx::detail
