#pragma once

// An archive is read from its end, and more than once, so a model that comes through a pipe is kept in memory.

#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <metafx/support/file.hpp>
#include <string>

namespace metafx::cli {

// The copies by the names of their pipes. They last as long as the process.
inline std::map<std::string, std::string>& piped_copies() {
  static std::map<std::string, std::string> copies;
  return copies;
}

// A file that can be read at any place and has what `name` has. "-" is standard input.
inline std::string seekable(const std::string& name) {
  if (const auto known = piped_copies().find(name); known != piped_copies().end()) return known->second;
  if (name != "-" && !detail::is_pipe(name)) return name;
  const std::string copy = detail::concat("/proc/self/fd/", memfd_create("model", MFD_CLOEXEC));
  std::ifstream from(name == "-" ? "/dev/stdin" : name, std::ios::binary);
  std::ofstream to(copy, std::ios::binary);
  if (from.peek() != std::ifstream::traits_type::eof()) to << from.rdbuf();
  require<Error>(from.is_open() && to.flush().good(), name, ": what it holds cannot be read and kept");
  return piped_copies()[name] = copy;
}

// An error about the copy of `name` is about `name`.
inline std::string with_typed_name(const std::string& message, const std::string& name) {
  const auto copy = piped_copies().find(name);
  return copy != piped_copies().end() && message.starts_with(copy->second) ? name + message.substr(copy->second.size())
                                                                           : message;
}

}  // namespace metafx::cli
