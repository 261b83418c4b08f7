#pragma once

#include <filesystem>
#include <metafx/report/profile_text.hpp>
#include <metafx/support/output_kind.hpp>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace metafx {
namespace detail {

// A spreadsheet takes a cell that starts with one of these signs for a formula, unless an apostrophe comes first.
inline std::string csv_text(std::string_view text) {
  const std::size_t start = text.find_first_not_of(' ');
  const bool is_formula =
      start != std::string_view::npos && std::string_view("=+-@").find(text[start]) != std::string_view::npos;
  std::string cell = is_formula ? "'" : "";
  for (const char c : printable(text)) cell.append(c == '"' ? 2 : 1, c);
  // Where the decimal sign is a comma, a spreadsheet splits at semicolons.
  return cell.find_first_of("\",;") == std::string::npos ? cell : '"' + cell + '"';
}

template <class Rows, class Labels>
void write_csv_rows(std::string_view heads, const Rows& rows, const Labels& labels_of, std::ostream& out) {
  out << heads
      << ",parameters,forward_flops,backward_flops,recompute_flops,forward_elementwise,backward_elementwise,"
         "forward_bytes_moved,backward_bytes_moved,saved_bytes,seconds,uncounted_kernels\n";
  for (const auto& row : rows) {
    for (const std::string& label : labels_of(row)) out << csv_text(label) << ',';
    for (const Count count :
         {row.parameters, row.flops.forward, row.flops.backward, row.recompute_flops, row.elementwise.forward,
          row.elementwise.backward, row.bytes_moved.forward, row.bytes_moved.backward, row.saved_bytes}) {
      out << count.to_string() << ',';
    }
    out << float_text(row.seconds) << ',' << std::to_string(row.uncounted_kernels) << '\n';
  }
}

}  // namespace detail

/// Writes a row of exact figures for every module, op or node. The columns are listed in docs/formats.md.
inline void write_csv(const Profile& profile, std::ostream& out, GroupBy by = GroupBy::Module) {
  const auto of_module = [](const ModuleProfile& row) { return std::vector{row.path, row.type}; };
  const auto of_op = [](const OpProfile& row) { return std::vector{row.op, std::to_string(row.calls)}; };
  const auto of_node = [](const NodeProfile& row) {
    return std::vector{row.name, row.op, row.module, detail::join(row.outputs)};
  };
  switch (by) {
    case GroupBy::Module: return detail::write_csv_rows("path,type", profile.modules, of_module, out);
    case GroupBy::Op: return detail::write_csv_rows("op,calls", profile.ops, of_op, out);
    case GroupBy::Node: return detail::write_csv_rows("name,op,module,outputs", profile.nodes, of_node, out);
  }
}

/// Writes a row for each of several models.
inline void write_csv(std::span<const Profile> profiles, std::ostream& out) {
  const auto text_of = [](bool holds) { return std::string(holds ? "true" : "false"); };
  const auto labels_of = [&](const Profile& row) {
    const std::string fits = row.memory.fits ? text_of(*row.memory.fits) : "";
    return std::vector{row.name, std::to_string(row.memory.peak_bytes), fits, text_of(row.upper_bound)};
  };
  detail::write_csv_rows("model,peak_bytes,fits,upper_bound", profiles, labels_of, out);
}

/// Writes the table of one profile into a file, which is replaced whole or not at all.
inline void save_csv(const Profile& profile, const std::filesystem::path& file, GroupBy by = GroupBy::Module) {
  detail::save_output(file, detail::csv_output, [&](std::ostream& out) { write_csv(profile, out, by); });
}

}  // namespace metafx
