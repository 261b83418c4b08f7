#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>

namespace metafx {

namespace detail {

// The bytes in one `unit`.
inline Int bytes_in(std::string_view unit, std::string_view number) {
  const std::string lower = lower_case(unit);
  if (lower.empty() || lower == "b" || lower == "byte" || lower == "bytes") return 1;
  const std::size_t power = std::string_view("kmgtp").find(lower[0]);
  const std::string_view rest = std::string_view(lower).substr(1);
  require<Error>(power != std::string_view::npos && (rest.empty() || rest == "b" || rest == "ib"),
                 "the unit is not known: use B, kB, MB, GB, TB, or KiB, MiB, GiB, TiB");
  const char prefix = std::string_view("KMGTP")[power];
  require<Error>(!rest.empty(), "it could be decimal or binary: write ", number, prefix, "B or ", number, prefix, "iB");
  require<Error>(unit[0] != prefix || unit.back() != 'b', "that unit could mean bits: write ", number, prefix,
                 rest == "b" ? "B" : "iB");
  Int bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

inline Int bytes_of_text(std::string_view text) {
  require<Error>(!text.starts_with('-'), "it is negative");
  require<Error>(text.find(',') == std::string_view::npos, "a comma is ambiguous: write 79.5GB or 79500MB");
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  require<Error>(std::ranges::any_of(number, is_digit) && std::ranges::count(number, '.') <= 1,
                 "it does not start with a number, as 80GB does");
  require<Error>(number.size() <= 22, "the number has too many digits");
  const Int unit = bytes_in(trimmed(text.substr(number.size())), number);
  // Whole numbers keep 79.5GB exact.
  __uint128_t scaled = 0;
  __uint128_t divisor = 1;
  for (std::size_t i = 0; i < number.size(); ++i) {
    if (number[i] != '.') scaled = (scaled * 10) + static_cast<unsigned>(number[i] - '0');
    if (number.find('.') < i) divisor *= 10;
  }
  require<Error>(unit > 1 || scaled % divisor == 0, "bytes are whole: add a unit, as in ", number, "GB");
  const __uint128_t bytes = scaled * static_cast<std::uint64_t>(unit) / divisor;
  require<Error>(bytes > 0, "it is less than a byte");
  require<Error>(bytes <= INT64_MAX, "it is more than 2^63 bytes");
  return static_cast<Int>(bytes);
}

}  // namespace detail

/// The bytes in `"80GB"`, `"80 GiB"`, `"79.5gb"` or `"1000000"`. What could be read in two ways, as `"80G"`, is an
/// error.
inline Int parse_bytes(std::string_view text) {
  try {
    return detail::bytes_of_text(detail::trimmed(text));
  } catch (const Error& error) {
    detail::fail('\'', text, "' is no amount of memory: ", error.what());
  }
}

}  // namespace metafx
