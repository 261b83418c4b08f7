#pragma once

// What all the files that metafx saves have in common: a format and its version.

#include <cstdint>
#include <filesystem>
#include <metafx/io/json/reader.hpp>
#include <metafx/support/file.hpp>
#include <string>
#include <string_view>

namespace metafx::detail::saved {

using namespace json;

// `kind` is "graph", "step" or "plan".
inline Json document(Json root, std::string_view kind, Int newest) {
  const auto format = optional_member(root, "format");
  require<Error>(format && format->is_string() && text(*format).starts_with("metafx-"), "it is not a saved ", kind,
                 ": write one with save_", kind);
  require<Error>(text(*format) == concat("metafx-", kind), "it is a ", text(*format), " file, not a metafx-", kind,
                 " file");
  const Int version = naming_keys(root, [&] { return integer(member(root, "version")); });
  require<Error>(version >= 1 && version <= newest, "it has version ", version,
                 " of the format, and this metafx reads up to version ", newest, ": update metafx");
  return root;
}

inline auto load(const std::filesystem::path& file, const auto& parse_text) {
  try {
    return parse_text(as_utf8(read_file(file, std::uintmax_t{1} << 31U)));
  } catch (Error& error) {
    error.prepend(file.string());
    throw;
  }
}

}  // namespace metafx::detail::saved
