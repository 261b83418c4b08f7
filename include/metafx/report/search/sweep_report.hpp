#pragma once

// A sweep as text, CSV and JSON.

#include <algorithm>
#include <metafx/report/profile_csv.hpp>
#include <metafx/report/profile_json.hpp>
#include <metafx/report/search/search_text.hpp>
#include <metafx/search/sweep.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace metafx {
namespace detail {

inline constexpr OutputKind sweep_output{"a CSV table", "device,batch,length,", ".csv"};

inline std::optional<Int> reserved_bytes_of(const SweepPoint& point) {
  return point.memory.cuda ? std::optional(point.memory.cuda->reserved_bytes) : std::nullopt;
}

inline std::string sizes_text(const SweepPoint& point) {
  return concat("batch ", point.batch, point.length ? concat(", length ", *point.length) : "");
}

}  // namespace detail

/// Prints a row for each step, and names the quickest that fits.
inline std::ostream& operator<<(std::ostream& out, const Sweep& swept) {
  using enum detail::TextTable::Align;
  const SweepPoint& quickest = detail::quickest_of(swept);
  detail::TextTable table({Left, Right, Right, Right, Right, Right, Right, Right, Left});
  table.add_row({"device", "length", "batch", "FLOPs", "peak", "reserved", "time",
                 detail::speed_unit(quickest.throughput), "fits"});
  table.add_rule();
  for (const SweepPoint& point : swept.points) {
    std::vector<std::string> row{point.device.name, point.length ? std::to_string(*point.length) : "-",
                                 std::to_string(point.batch)};
    const std::optional<Int> reserved = detail::reserved_bytes_of(point);
    if (point.refusal.empty()) {
      row.insert(row.end(), {format_flops(point.flops) + (point.uncounted_kernels > 0 ? " + ?" : ""),
                             format_bytes(point.memory.peak_bytes), reserved ? format_bytes(*reserved) : "-",
                             format_seconds(point.seconds), detail::rate_text(point.throughput),
                             point.memory.fits.value_or(true) ? "" : "no"});
      if (point.memory.fits == true) row.back() = "yes";
    } else {
      row.insert(row.end(), {"", "", "", "", "", "refused"});
    }
    table.add_row(std::move(row));
  }
  out << (swept.name.empty() ? "model" : detail::printable(swept.name)) << ": " << swept.points.size() << " steps\n\n"
      << table << '\n';
  if (quickest.memory.fits == false) {
    out << "None fits.\n";
  } else {
    out << "The quickest" << (quickest.memory.fits ? " that fits" : "") << " is " << detail::sizes_text(quickest)
        << " on " << detail::printable(quickest.device.name) << ".\n";
  }
  const auto first_with = [&](const auto& holds) {
    const auto found = std::ranges::find_if(swept.points, holds);
    return found != swept.points.end() ? &*found : nullptr;
  };
  if (first_with([](const SweepPoint& point) { return point.memory.cross_entropy.has_value(); }) != nullptr)
    out << "No loss was chosen. The figures are for the sum, and a step fits only if it does with cross-entropy too.\n";
  if (first_with(&SweepPoint::upper_bound) != nullptr)
    out << "Upper bound: some sizes or branches depend on data, and each total is the largest that they allow.\n";
  if (const SweepPoint* refused = first_with([](const SweepPoint& point) { return !point.refusal.empty(); }))
    out << "Refused at " << detail::sizes_text(*refused) << ": " << detail::printable(refused->refusal) << '\n';
  return out;
}

/// Writes a row of exact figures for each step. The columns are listed in docs/formats.md.
inline void write_csv(const Sweep& swept, std::ostream& out) {
  const auto cell = []<class T>(const std::optional<T>& figure) -> std::string {
    if (!figure) return "";
    if constexpr (std::same_as<T, bool>) return *figure ? "true" : "false";
    if constexpr (std::same_as<T, double>) return detail::float_text(*figure);
    return std::to_string(*figure);
  };
  out << "device,batch,length,flops,peak_bytes,reserved_bytes,fits,seconds,samples_per_second,tokens_per_second,"
         "upper_bound,uncounted_kernels,refusal\n";
  for (const SweepPoint& point : swept.points) {
    std::vector<std::string> figures{point.flops.to_string(),
                                     std::to_string(point.memory.peak_bytes),
                                     cell(detail::reserved_bytes_of(point)),
                                     cell(point.memory.fits),
                                     detail::float_text(point.seconds),
                                     cell(point.throughput.samples_per_second),
                                     cell(point.throughput.tokens_per_second),
                                     cell(std::optional(point.upper_bound)),
                                     std::to_string(point.uncounted_kernels)};
    if (!point.refusal.empty()) std::ranges::fill(figures, "");
    out << detail::csv_text(point.device.name) << ',' << std::to_string(point.batch) << ',' << cell(point.length) << ','
        << detail::join(figures, ",") << ',' << detail::csv_text(point.refusal) << '\n';
  }
}

/// Writes the same as JSON.
inline void write_json(const Sweep& swept, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] {
    json.key("name").value(swept.name);
    json.key("points").array(swept.points, [&](const SweepPoint& point) {
      json.object([&] {
        json.key("device").value(point.device.name);
        json.key("batch").value(point.batch);
        json.key("length").value(point.length);
        if (!point.refusal.empty()) return json.key("refusal").value(point.refusal);
        json.key("flops").value(point.flops);
        json.key("peak_bytes").value(point.memory.peak_bytes);
        json.key("reserved_bytes").value(detail::reserved_bytes_of(point));
        json.key("fits").value(point.memory.fits);
        json.key("seconds").value(point.seconds);
        detail::write_throughput(json.key("throughput"), point.throughput);
        json.key("upper_bound").value(point.upper_bound);
        json.key("uncounted_kernels").value(point.uncounted_kernels);
      });
    });
  });
  out << '\n';
}

}  // namespace metafx
