#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <metafx/support/error.hpp>
#include <ostream>
#include <string_view>

namespace metafx {

/// A short string held in place, for keywords such as `"tanh"` and names made at compile time.
class FixedString {
 public:
  /// The most characters that it holds.
  static constexpr std::size_t capacity = 63;

  constexpr FixedString() = default;
  constexpr FixedString(std::string_view text) { *this += text; }
  constexpr FixedString(const char* text) : FixedString(std::string_view(text)) {}

  [[nodiscard]] constexpr std::string_view view() const { return {chars_.data(), size_}; }
  constexpr operator std::string_view() const { return view(); }

  constexpr FixedString& operator+=(std::string_view text) {
    require(text.size() <= capacity - size_, "'", view(), text, "' is too long for a keyword");
    for (const char c : text) chars_[size_++] = c;
    return *this;
  }

  friend constexpr FixedString operator+(FixedString head, std::string_view tail) { return head += tail; }
  friend constexpr bool operator==(const FixedString& a, const char* b) { return a.view() == b; }
  friend constexpr bool operator==(const FixedString&, const FixedString&) = default;
  friend std::ostream& operator<<(std::ostream& out, const FixedString& text) { return out << text.view(); }

 private:
  std::array<char, capacity> chars_{};
  std::uint8_t size_ = 0;
};

}  // namespace metafx
