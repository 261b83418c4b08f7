#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/profile/profile.hpp>
#include <metafx/report/options_text.hpp>
#include <span>
#include <string>

namespace metafx::detail {

inline std::string reason_text(const AliveTensors& tensors) {
  switch (tensors.kind) {
    case MemoryKind::Saved: return tensors.saved_by.empty() ? "saved for backward" : "saved by " + tensors.saved_by;
    case MemoryKind::OptimizerState: return "optimizer state";
    case MemoryKind::Cache: return "KV cache";
    default: return std::string(name_of(tensors.kind));
  }
}

// The last row has all that is not shown.
inline TextTable tensor_table(const MemoryProfile& memory, std::size_t most_rows) {
  using enum TextTable::Align;
  const std::span shown = std::span(memory.tensors).first(std::min(most_rows, memory.tensors.size()));
  const bool has_lines = std::ranges::any_of(shown, [](const AliveTensors& row) { return !row.source.empty(); });
  TextTable table({Right, Right, Left, Left, Left, Left});
  table.add_row({"at the peak", "count", "tensor", "made by", "held as", has_lines ? "line" : ""});
  table.add_rule();
  AliveTensors rest{.bytes = memory.peak_bytes};
  for (const AliveTensors& row : shown) {
    table.add_row(
        {format_bytes(row.bytes), concat(row.count), concat(row.tensor), row.name, reason_text(row), row.source});
    rest.bytes -= row.bytes;
  }
  for (const AliveTensors& row : std::span(memory.tensors).subspan(shown.size())) rest.count += row.count;
  if (rest.count > 0) table.add_row({format_bytes(rest.bytes), concat(rest.count), "others"});
  return table;
}

}  // namespace metafx::detail
