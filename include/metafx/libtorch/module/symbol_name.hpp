#pragma once

// Finds a function's name from its address. dladdr would know only the functions that are exported.

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <vector>

#ifdef __linux__
#include <link.h>
#endif

namespace metafx::detail {

#ifdef __linux__

template <class T>
std::vector<T> read_records(std::ifstream& file, std::uint64_t offset, std::size_t count) {
  std::vector<T> records(count);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(records.data()), static_cast<std::streamsize>(count * sizeof(T)));
  return file ? records : std::vector<T>();
}

inline std::optional<std::string> symbol_in(const std::string& binary, std::uintptr_t address) {
  std::ifstream file(binary, std::ios::binary);
  const auto header = read_records<ElfW(Ehdr)>(file, 0, 1);
  if (header.empty()) return std::nullopt;
  const auto sections = read_records<ElfW(Shdr)>(file, header[0].e_shoff, header[0].e_shnum);
  for (const auto& section : sections) {
    if ((section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) || section.sh_link >= sections.size())
      continue;
    for (const auto& symbol : read_records<ElfW(Sym)>(file, section.sh_offset, section.sh_size / sizeof(ElfW(Sym)))) {
      if (symbol.st_value != address || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      std::string name;
      std::getline(file.seekg(static_cast<std::streamoff>(sections[section.sh_link].sh_offset + symbol.st_name)), name,
                   '\0');
      return name;
    }
  }
  return std::nullopt;
}

// The mangled name, unless the binary has been stripped of it.
inline std::optional<std::string> symbol_at(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    std::optional<std::string> binary{};
  } search{address};
  const auto look_in = [](dl_phdr_info* loaded, std::size_t /*size*/, void* data) {
    auto& sought = *static_cast<Search*>(data);
    for (const auto& segment : std::span(loaded->dlpi_phdr, loaded->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || sought.address - loaded->dlpi_addr - segment.p_vaddr >= segment.p_memsz)
        continue;
      sought = {sought.address - loaded->dlpi_addr, *loaded->dlpi_name != '\0' ? loaded->dlpi_name : "/proc/self/exe"};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(look_in, &search);
  return search.binary ? symbol_in(*search.binary, search.address) : std::nullopt;
}

#else

inline std::optional<std::string> symbol_at(std::uintptr_t /*address*/) { return std::nullopt; }

#endif

}  // namespace metafx::detail
