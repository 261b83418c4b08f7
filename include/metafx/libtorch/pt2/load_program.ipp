#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/pt2/load_program.hpp>
#endif

#include <filesystem>
#include <metafx/io/pt2/exported_program.hpp>
#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/pt2/archive.hpp>
#include <metafx/step/summarize.hpp>
#include <metafx/support/compiled.hpp>

namespace metafx {

namespace detail {

METAFX_INLINE AnyGraph import_graph(const ExportedProgram& program, const InputSizes& sizes, const OpTable& table) {
  // A branch is weighed by its kernels, as the calls in it may have no cost rule.
  const auto cost_of_branch = [&](const AnyGraph& branch) {
    return pt2::known_cost(record_joint(branch, table, {.inference = true}).graph);
  };
  return program.read(sizes, {.table = &table, .fallback = DatalessRule(table), .cost_of_branch = cost_of_branch});
}

}  // namespace detail

METAFX_INLINE ExportedProgram load_program(const std::filesystem::path& file) {
  return detail::with_archive(file, [](detail::ZipArchive& archive) { return ExportedProgram(archive); });
}

}  // namespace metafx
