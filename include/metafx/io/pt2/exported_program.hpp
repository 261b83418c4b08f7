#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <metafx/io/pt2/file_kind.hpp>
#include <metafx/io/pt2/import_options.hpp>
#include <metafx/io/pt2/input_sizes.hpp>
#include <metafx/ir/fallback_rule.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ops/default_table.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

// The records of a .pt2 file, by their paths below its top folder, such as `"models/model.json"`.
// If it also lists them, as `records()`, the program may have any name.
template <class A>
concept Archive = requires(A& archive, const std::string& record) {
  { archive.size_of(record) } -> std::same_as<std::optional<Int>>;
  { archive.read(record) } -> std::convertible_to<std::string>;
};

}  // namespace detail

namespace detail::pt2 {

struct AnyArchive {
  std::function<std::optional<Int>(const std::string&)> size_of;
  std::function<std::string(const std::string&)> read;
};

struct ParsedProgram;

// `name` is that of the program in the archive.
std::shared_ptr<const ParsedProgram> parse_program(const AnyArchive& archive, const std::string& name);

}  // namespace detail::pt2

/// A program that `torch.export.save` wrote, parsed once and good for any sizes in its ranges.
/// It reads no weights, and runs nothing from the file.
class ExportedProgram {
 public:
  template <detail::Archive A>
  explicit ExportedProgram(A&& archive)
      : parsed_(
            detail::pt2::parse_program({[&](const std::string& record) { return archive.size_of(record); },
                                        [&](const std::string& record) -> std::string { return archive.read(record); }},
                                       detail::pt2::program_in(archive))) {}

  /// The forward graph for `sizes`. Results come from their ops' rules or from `fallback`. Only where that throws
  /// `MissingRuleError` are they those that the file records, and the graph's annotations then list the op.
  template <class Ops = DefaultOps, detail::FallbackRule Fallback = detail::NoFallback>
  [[nodiscard]] Graph<Ops> graph(const InputSizes& sizes = {}, const Fallback& fallback = {}) const {
    return Graph<Ops>(read(sizes, {&OpTable::of<Ops>(), fallback}));
  }

  // The same over any op set. In a graph that is to run, any opaque op may take the results that the file records, and
  // a size or a branch that depends on data is refused.
  [[nodiscard]] AnyGraph read(const InputSizes& sizes, const detail::pt2::ImportOptions& options) const;

  /// The record that holds the values of the tensor at `path`, or nothing if the file has none for it.
  [[nodiscard]] std::optional<std::string> record_of(std::string_view path) const;

  // The records in which an older file has all its tensors, each as `torch.save` writes a dict of them.
  [[nodiscard]] const std::vector<std::string>& state_dict_records() const;

  /// The conditions on sizes that export recorded as Python code. `graph` refuses sizes that fail one.
  [[nodiscard]] std::vector<std::string> guards() const;

 private:
  std::shared_ptr<const detail::pt2::ParsedProgram> parsed_;
};

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/io/pt2/exported_program.ipp>
#endif
