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

// Three significant digits and a decimal prefix. Whole numbers below 1000 stay exact.
inline std::string with_prefix(Count count, std::string_view unit) {
  static constexpr std::array prefixes{"", "k", "M", "G", "T", "P", "E", "Z", "Y"};
  auto value = static_cast<double>(count);
  std::size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;

  std::ostringstream out;
  out.imbue(std::locale::classic());
  const int decimals = prefix == 0 ? 0 : int{value < 99.95} + int{value < 9.995};
  out << std::fixed << std::setprecision(decimals) << value;
  if (prefix != 0 || !unit.empty()) out << ' ' << prefixes[prefix] << unit;
  return std::move(out).str();
}

}  // namespace detail

/// Bytes in decimal units: `"504 MB"`.
inline std::string format_bytes(Count bytes) { return detail::with_prefix(bytes, "B"); }

/// Floating-point operations: `"32.7 GFLOP"`.
inline std::string format_flops(Count flops) { return detail::with_prefix(flops, "FLOP"); }

/// A plain count: `"25.6 M"`.
inline std::string format_count(Count count) { return detail::with_prefix(count, ""); }

}  // namespace metafx
