#pragma once

#include <array>
#include <cstddef>
#include <iomanip>
#include <locale>
#include <metafx/support/count.hpp>
#include <sstream>
#include <string>
#include <string_view>

namespace metafx {
namespace detail {

inline std::string fixed(double value, int decimals) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed << std::setprecision(decimals) << value;
  return std::move(out).str();
}

inline int decimals_for(double value) { return int{value < 99.95} + int{value < 9.995}; }

// Three significant digits and a decimal prefix. Whole numbers below 1000 stay exact.
inline std::string with_prefix(Count count, std::string_view unit) {
  static constexpr std::array prefixes{"", "k", "M", "G", "T", "P", "E", "Z", "Y"};
  auto value = static_cast<double>(count);
  std::size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;

  const std::string number = fixed(value, prefix == 0 ? 0 : decimals_for(value));
  return prefix != 0 || !unit.empty() ? concat(number, ' ', prefixes[prefix], unit) : number;
}

}  // namespace detail

/// Bytes in decimal units: `"504 MB"`.
inline std::string format_bytes(Count bytes) { return detail::with_prefix(bytes, "B"); }

/// Floating-point operations: `"32.7 GFLOP"`.
inline std::string format_flops(Count flops) { return detail::with_prefix(flops, "FLOP"); }

/// A time: `"1.25 s"`, `"340 ms"`.
inline std::string format_seconds(double seconds) {
  static constexpr std::array units{" s", " ms", " us", " ns"};
  std::size_t unit = 0;
  for (; seconds > 0 && seconds < 0.9995 && unit + 1 < units.size(); ++unit) seconds *= 1000;
  return detail::fixed(seconds, seconds == 0 ? 0 : detail::decimals_for(seconds)) + units[unit];
}

/// A plain count: `"25.6 M"`.
inline std::string format_count(Count count) { return detail::with_prefix(count, ""); }

}  // namespace metafx
