#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <metafx/io/json/writer.hpp>
#include <metafx/profile/profile_diff.hpp>
#include <metafx/report/options_text.hpp>
#include <ostream>
#include <span>
#include <string>

namespace metafx {
namespace detail {

// Counts are kept as doubles, and may pass 2^63.
inline Count count_near(double value) {
  constexpr double unit = 0x1p32;
  const double size = std::abs(value);
  return (Count(std::llround(std::floor(size / unit))) * std::llround(unit)) + std::llround(std::fmod(size, unit));
}

inline std::string difference_text(const Change& change, std::string (*format)(Count)) {
  if (change.after == change.before) return "";
  return (change.after > change.before ? "+" : "-") + format(count_near(change.after - change.before));
}

inline std::string growth_text(const Change& change) {
  if (change.before == 0) return change.after == 0 ? "" : "new";
  return change.growth() == 0 ? "" : concat(change.growth() > 0 ? "+" : "", fixed(100 * change.growth(), 1), '%');
}

}  // namespace detail

/// Prints the totals, and the modules that have changed most.
inline std::ostream& operator<<(std::ostream& out, const ProfileDiff& changes) {
  using enum detail::TextTable::Align;
  constexpr std::size_t most_rows = 20;
  detail::TextTable totals({Left, Right, Right, Right});
  totals.add_row({"", "before", "after", "change"});
  totals.add_rule();
  const auto add = [&](const char* name, const Change& change, std::string (*format)(Count)) {
    totals.add_row({name, format(detail::count_near(change.before)), format(detail::count_near(change.after)),
                    detail::growth_text(change)});
  };
  add("peak memory", changes.peak_bytes, &format_bytes);
  add("saved", changes.saved_bytes, &format_bytes);
  add("parameters", changes.parameters, &format_count);
  add("FLOPs", changes.flops, &format_flops);
  totals.add_row({"time", format_seconds(changes.seconds.before), format_seconds(changes.seconds.after),
                  detail::growth_text(changes.seconds)});
  out << totals << '\n';
  if (changes.modules.empty()) return out << "No module differs.\n";
  detail::TextTable table({Left, Right, Right, Right});
  table.add_row({"module", "saved", "params", "FLOPs"});
  table.add_rule();
  for (const ModuleChange& row : std::span(changes.modules).first(std::min(most_rows, changes.modules.size()))) {
    table.add_row({row.path.empty() ? "(root)" : row.path, detail::difference_text(row.saved_bytes, &format_bytes),
                   detail::difference_text(row.parameters, &format_count),
                   detail::difference_text(row.flops, &format_flops)});
  }
  if (changes.modules.size() > most_rows)
    table.add_row({detail::concat('(', changes.modules.size() - most_rows, " more)")});
  return out << table;
}

/// Writes all of it as JSON. Each figure has a `before` and an `after`.
inline void write_json(const ProfileDiff& changes, std::ostream& out) {
  detail::JsonWriter json(out);
  const auto write = [&](std::string_view key, const Change& change) {
    json.key(key).object([&] {
      json.key("before").value(change.before);
      json.key("after").value(change.after);
    });
  };
  json.object([&] {
    write("peak_bytes", changes.peak_bytes);
    write("saved_bytes", changes.saved_bytes);
    write("parameters", changes.parameters);
    write("flops", changes.flops);
    write("seconds", changes.seconds);
    json.key("modules").array(changes.modules, [&](const ModuleChange& row) {
      json.object([&] {
        json.key("path").value(row.path);
        write("parameters", row.parameters);
        write("flops", row.flops);
        write("saved_bytes", row.saved_bytes);
      });
    });
  });
  out << '\n';
}

}  // namespace metafx
