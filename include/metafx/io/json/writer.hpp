#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <memory>
#include <metafx/support/count.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>

namespace metafx::detail {

// Streams JSON. Unlike the usual libraries it needs no dependency in the core, and writes 128-bit counts exactly.
class JsonWriter {
 public:
  // The members of the top `broken_levels` get a line each.
  explicit JsonWriter(std::ostream& out, std::size_t broken_levels = 2) : out_(&out), broken_levels_(broken_levels) {}

  JsonWriter& key(std::string_view name) {
    value(name);
    put(": ");
    place_ = Place::AfterKey;
    return *this;
  }

  void value(std::string_view text) {
    begin_value();
    put("\"");
    // Most text needs no escape, and goes out in one piece.
    while (!text.empty()) {
      const auto plain = static_cast<std::size_t>(std::ranges::find_if(text, is_special) - text.begin());
      put(text.substr(0, plain));
      text.remove_prefix(plain);
      if (!text.empty()) text.remove_prefix(write_special(text));
    }
    put("\"");
  }
  // A number, null, true or false, as JSON spells it.
  void literal(std::string_view text) {
    begin_value();
    put(text);
  }
  void value(Count count) { literal(count.to_string()); }

  template <std::integral T>
  void value(T number) {
    if constexpr (std::same_as<T, bool>) {
      literal(number ? "true" : "false");
    } else {
      literal(std::to_string(number));
    }
  }

  // JSON has no infinities.
  template <std::same_as<double> T>
  void value(T number) {
    literal(std::isfinite(number) ? float_text(number) : "null");
  }

  template <class T>
  void value(const std::optional<T>& maybe) {
    if (maybe) {
      value(*maybe);
    } else {
      literal("null");
    }
  }

  template <class Body>
  void object(Body body) {
    nested('{', '}', body);
  }

  template <class Range, class WriteItem>
  void array(const Range& items, WriteItem write_item) {
    nested('[', ']', [&] {
      for (const auto& item : items) write_item(item);
    });
  }

  template <class Range>
  void array(const Range& items) {
    array(items, [this](const auto& item) { this->value(item); });
  }

 private:
  enum class Place : unsigned char { First, Later, AfterKey };

  void break_line() { *out_ << '\n' << std::string(2 * depth_, ' '); }

  void begin_value() {
    const Place place = std::exchange(place_, Place::Later);
    if (place == Place::AfterKey || depth_ == 0) return;
    if (place == Place::Later) put(depth_ <= broken_levels_ ? "," : ", ");
    if (depth_ <= broken_levels_) break_line();
  }

  static bool is_special(char c) { return static_cast<signed char>(c) < ' ' || c == '"' || c == '\\'; }

  // Writes the first character of `text`, and returns its length. A file's name may have bytes that JSON cannot hold.
  std::size_t write_special(std::string_view text) {
    constexpr std::string_view hex = "0123456789abcdef";
    const auto code = static_cast<unsigned char>(text[0]);
    const std::size_t length = utf8_length(text);
    if (length != 1) {
      put(length == 0 ? "\\ufffd" : text.substr(0, length));
    } else if (code < ' ') {
      *out_ << "\\u00" << hex[code / 16U] << hex[code % 16U];
    } else {
      *out_ << '\\' << text[0];
    }
    return std::max<std::size_t>(length, 1);
  }

  // Straight to the buffer: the stream's own checks cost more than most pieces do.
  void put(std::string_view text) {
    if (!out_->good() || out_->rdbuf()->sputn(std::to_address(text.begin()), std::ssize(text)) != std::ssize(text))
      out_->setstate(std::ios::badbit);
  }

  template <class Body>
  void nested(char opening, char closing, Body body) {
    begin_value();
    put({&opening, 1});
    place_ = Place::First;
    ++depth_;
    body();
    --depth_;
    if (std::exchange(place_, Place::Later) == Place::Later && depth_ < broken_levels_) break_line();
    put({&closing, 1});
  }

  std::ostream* out_;
  std::size_t broken_levels_;
  std::size_t depth_ = 0;
  Place place_ = Place::First;
};

}  // namespace metafx::detail
