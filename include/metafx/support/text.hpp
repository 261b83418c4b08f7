#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <metafx/support/error.hpp>
#include <string>
#include <string_view>

namespace metafx::detail {

// Removes the text up to the first `separator` from `rest`, and returns it.
constexpr std::string_view take_until(std::string_view& rest, std::string_view separator) {
  const std::size_t end = rest.find(separator);
  const std::string_view piece = rest.substr(0, end);
  rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + separator.size());
  return piece;
}

constexpr std::string_view after_last(std::string_view text, std::string_view separator) {
  const std::size_t at = text.rfind(separator);
  return at == std::string_view::npos ? text : text.substr(at + separator.size());
}

constexpr std::string_view before_last(std::string_view text, std::string_view separator) {
  const std::size_t at = text.rfind(separator);
  return at == std::string_view::npos ? std::string_view() : text.substr(0, at);
}

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

constexpr bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += concat(before, item);
    before = separator;
  }
  return text;
}

// The shortest text that reads back as `value`, and as a floating-point number.
inline std::string float_text(double value) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

// The bytes of the control character that `text` starts with, or 0: ASCII's, C1, and those that reorder a line.
constexpr std::size_t control_length(std::string_view text) {
  const auto starts_between = [&](std::string_view low, std::string_view high) {
    return low <= text.substr(0, low.size()) && text.substr(0, low.size()) <= high;
  };
  if (static_cast<unsigned char>(text[0]) < 0x80U) return text[0] < ' ' || text[0] == '\x7f' ? 1 : 0;
  if (starts_between("\xc2\x80", "\xc2\x9f")) return 2;
  // NOLINTNEXTLINE(misc-misleading-bidirectional): they are what is looked for
  return starts_between("\xe2\x80\xa8", "\xe2\x80\xae") || starts_between("\xe2\x81\xa6", "\xe2\x81\xa9") ? 3 : 0;
}

// The bytes of the UTF-8 character that `text` starts with, or 0 if it starts with none.
constexpr std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0U; };
  if (byte(0) < 0x80U) return 1;
  const auto length = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(byte(0))));
  if (length < 2 || length > 4) return 0;
  std::uint32_t code = byte(0) & (0x7fU >> length);
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xc0U) != 0x80U) return 0;
    code = (code << 6U) | (byte(at) & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> least_of_length{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least_of_length[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

// Names come from files, so they must not be able to steer a terminal.
inline std::string printable(std::string_view text) {
  std::string safe;
  safe.reserve(text.size());
  while (!text.empty()) {
    const std::size_t control = control_length(text);
    safe += control > 0 ? '?' : text[0];
    text.remove_prefix(control > 0 ? control : 1);
  }
  return safe;
}

}  // namespace metafx::detail
