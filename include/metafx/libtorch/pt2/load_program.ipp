#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/pt2/load_program.hpp>
#endif

#include <filesystem>
#include <metafx/io/pt2/exported_program.hpp>
#include <metafx/libtorch/pt2/archive.hpp>
#include <metafx/libtorch/pt2/import_options.hpp>
#include <metafx/support/compiled.hpp>

namespace metafx {

namespace detail {

METAFX_INLINE AnyGraph import_graph(const ExportedProgram& program, const InputSizes& sizes, const OpTable& table) {
  return program.read(sizes, pt2::with_libtorch(table, false));
}

}  // namespace detail

METAFX_INLINE ExportedProgram load_program(const std::filesystem::path& file) {
  return detail::with_archive(file, [](detail::ZipArchive& archive) { return ExportedProgram(archive); });
}

}  // namespace metafx
