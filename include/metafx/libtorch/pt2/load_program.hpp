#pragma once

#include <filesystem>
#include <metafx/io/pt2/exported_program.hpp>
#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/pt2/archive.hpp>
#include <metafx/step/summarize.hpp>

namespace metafx {

namespace detail {

// It weighs a branch by its kernels, as the calls in it may have no cost rule.
class ImportRule : public DatalessRule {
 public:
  explicit ImportRule(const OpTable& table) : DatalessRule(table), table_(&table) {}

  [[nodiscard]] pt2::KnownCost cost_of_branch(const AnyGraph& branch) const {
    return pt2::known_cost(capture_joint(branch, *table_, {.inference = true}));
  }

 private:
  const OpTable* table_;
};

}  // namespace detail

/// Reads the program in a .pt2 file, with or without weights.
inline ExportedProgram load_program(const std::filesystem::path& file) {
  return detail::with_archive(file, [](detail::ZipArchive& archive) { return ExportedProgram(archive); });
}

/// The forward graph of `program` for `sizes`. LibTorch gives the results of ops that are not in `Ops`.
template <class Ops = DefaultOps>
Graph<Ops> import_graph(const ExportedProgram& program, const InputSizes& sizes = {}) {
  return program.graph<Ops>(sizes, detail::ImportRule(OpTable::of<Ops>()));
}

/// Profiles one step of an exported program: `profile(load_program("llama.pt2"), {.batch = 8})`.
template <class Ops = DefaultOps>
Profile profile(const ExportedProgram& program, const InputSizes& sizes = {}, const StepOptions& options = {}) {
  return summarize(capture_step(import_graph<Ops>(program, sizes), options));
}

}  // namespace metafx
