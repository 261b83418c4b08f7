#pragma once

#include <cmath>
#include <metafx/io/json/writer.hpp>
#include <metafx/report/options_text.hpp>
#include <metafx/what_if/advice.hpp>
#include <ostream>
#include <string>
#include <utility>

namespace metafx {
namespace detail {

inline void write_advice(JsonWriter& json, const Advice& advice) {
  const auto write = [&](const Suggestion& row) {
    json.object([&] {
      json.key("change").value(row.change);
      json.key("code").value(row.code);
      json.key("changes_numbers").value(row.changes_numbers);
      json.key("peak_bytes").value(row.peak_bytes);
      json.key("seconds").value(row.seconds);
      json.key("fits").value(row.fits);
    });
  };
  json.object([&] {
    json.key("unchanged");
    write(advice.unchanged);
    json.key("suggestions").array(advice.suggestions, write);
  });
}

}  // namespace detail

/// Prints each suggestion's peak and time. Those that change what training computes come last.
inline std::ostream& operator<<(std::ostream& out, const Advice& advice) {
  using enum detail::TextTable::Align;
  if (advice.suggestions.empty()) return out << "No change that was tried lowers the peak.\n";
  detail::TextTable table({Left, Right, Right, Left, Left});
  const auto verdict = [](bool fits) { return fits ? "yes" : "no"; };
  const auto add = [&](const Suggestion& row, std::string time) {
    table.add_row(
        {row.change, format_bytes(row.peak_bytes), std::move(time), row.fits ? verdict(*row.fits) : "-", row.code});
  };
  table.add_row({"what if", "peak", "time", "fits", "in PyTorch"});
  table.add_rule();
  add(advice.unchanged, format_seconds(advice.unchanged.seconds));
  for (bool changes_numbers = false; const Suggestion& row : advice.suggestions) {
    if (row.changes_numbers && !std::exchange(changes_numbers, true)) {
      table.add_row({});
      table.add_row({"These change the numbers:"});
    }
    const long percent = std::lround(100 * ((row.seconds / advice.unchanged.seconds) - 1));
    add(row, detail::concat(percent < 0 ? "" : "+", percent, '%'));
  }
  return out << table;
}

/// Writes the same as JSON.
inline void write_json(const Advice& advice, std::ostream& out) {
  detail::JsonWriter json(out);
  detail::write_advice(json, advice);
  out << '\n';
}

}  // namespace metafx
