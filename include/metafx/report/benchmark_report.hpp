#pragma once

#include <algorithm>
#include <cmath>
#include <metafx/io/json/write_options.hpp>
#include <metafx/io/json/write_tensors.hpp>
#include <metafx/measure/kernel_timing.hpp>
#include <metafx/support/text_table.hpp>
#include <metafx/support/units.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace metafx {

namespace detail {

inline std::vector<std::string> timing_row(const KernelTiming& timing, const Samples& seconds,
                                           const AnyDevice& device) {
  constexpr std::size_t widest = 72;
  std::string name = timing.kernel.name();
  // What tells it from another row is at its end.
  const bool has_twin = timing.kernel.names_strides || timing.kernel.names_attributes;
  if (name.size() > widest && !has_twin) name = name.substr(0, widest - 3) + "...";
  const auto rate = [](std::optional<double> amount, std::string (*format)(Count)) -> std::string {
    if (!amount || !std::isfinite(*amount)) return "?";
    return *amount == 0 ? "-" : format(std::llround(*amount)) + "/s";
  };
  const std::optional<double> share = timing.roofline_share(device);
  return {name,
          concat(timing.kernel.calls),
          format_seconds(seconds.median),
          seconds.count > 1 ? fixed(100 * (seconds.high - seconds.low) / seconds.median, 0) + '%' : "?",
          rate(timing.flops_per_second(), &format_flops),
          rate(timing.bytes_per_second(), &format_bytes),
          share ? fixed(100 * *share, 0) + '%' : "?"};
}

inline void write_timing(JsonWriter& json, const KernelTiming& timing, const AnyDevice& device) {
  const auto sampled = [&](auto member) {
    return timing.seconds ? std::optional((*timing.seconds).*member) : std::nullopt;
  };
  const auto counted = [cost = timing.cost()](Count Cost::* member) {
    return cost ? std::optional((*cost).*member) : std::nullopt;
  };
  json.object([&] {
    json.key("name").value(timing.kernel.name());
    json.key("op").value(timing.kernel.op.name());
    json.key("module").value(timing.kernel.module);
    write_tensors(json.key("operands"), timing.kernel.operands);
    json.key("calls").value(timing.kernel.calls);
    json.key("flops").value(counted(&Cost::flops));
    json.key("bytes_moved").value(counted(&Cost::bytes_moved));
    json.key("samples").value(sampled(&Samples::count).value_or(0));
    json.key("median_seconds").value(sampled(&Samples::median));
    json.key("low_seconds").value(sampled(&Samples::low));
    json.key("high_seconds").value(sampled(&Samples::high));
    json.key("flops_per_second").value(timing.flops_per_second());
    json.key("bytes_per_second").value(timing.bytes_per_second());
    json.key("roofline_share").value(timing.roofline_share(device));
    json.key("skipped").value(timing.seconds ? std::nullopt : std::optional(timing.skipped));
  });
}

}  // namespace detail

/// Prints a row for each kernel, those that take the most of the step first, and then names those that were skipped.
inline std::ostream& operator<<(std::ostream& out, const Benchmark& benchmark) {
  std::vector<std::pair<double, std::vector<std::string>>> rows;
  std::string skipped;
  for (const KernelTiming& one : benchmark.kernels) {
    if (one.seconds) {
      rows.emplace_back(-one.seconds->median * static_cast<double>(one.kernel.calls),
                        detail::timing_row(one, *one.seconds, benchmark.device));
    } else {
      skipped += detail::printable("Skipped " + one.kernel.name() + ": " + one.skipped) + ".\n";
    }
  }
  std::ranges::sort(rows);
  using enum detail::TextTable::Align;
  detail::TextTable table({Left, Right, Right, Right, Right, Right, Right});
  table.add_row({"kernel", "calls", "median", "spread", "FLOPs", "bytes", "roofline"});
  table.add_rule();
  for (auto& row : rows) table.add_row(std::move(row.second));
  return out << (benchmark.name.empty() ? "model" : detail::printable(benchmark.name)) << ": " << rows.size()
             << " distinct kernels, whose calls add up to " << (skipped.empty() ? "" : "at least ")
             << format_seconds(benchmark.seconds()) << "\n\n"
             << table << '\n'
             << skipped << "Spread: between the quartiles. Roofline: the share reached of the model "
             << detail::printable(benchmark.device.name) << ", which may not be this machine.\n";
}

/// Writes every figure of `benchmark` as JSON. The keys are listed in docs/formats.md.
inline void write_json(const Benchmark& benchmark, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] {
    json.key("name").value(benchmark.name);
    detail::write_device(json.key("device"), benchmark.device);
    json.key("seconds").value(benchmark.seconds());
    json.key("kernels").array(benchmark.kernels,
                              [&](const KernelTiming& one) { detail::write_timing(json, one, benchmark.device); });
  });
  out << '\n';
}

}  // namespace metafx
