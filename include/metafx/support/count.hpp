#pragma once

#include <algorithm>
#include <compare>
#include <concepts>
#include <metafx/support/error.hpp>
#include <ostream>
#include <string>
#include <utility>

namespace metafx {

/// A non-negative count of operations or bytes that stays exact past 2^64. Overflow throws.
class Count {
 public:
  constexpr Count() = default;

  template <std::integral T>
  constexpr Count(T value) : value_(static_cast<Wide>(value)) {
    require<Error>(std::cmp_greater_equal(value, 0), "a count cannot be ", value);
  }

  constexpr explicit operator double() const { return static_cast<double>(value_); }

  constexpr Count& operator+=(Count other) {
    require<detail::OverflowError>(!__builtin_add_overflow(value_, other.value_, &value_),
                                   "a count overflows 128 bits");
    return *this;
  }
  constexpr Count& operator-=(Count other) {
    require<Error>(other.value_ <= value_, "a count cannot be negative");
    value_ -= other.value_;
    return *this;
  }

  constexpr Count& operator*=(Count other) {
    require<detail::OverflowError>(!__builtin_mul_overflow(value_, other.value_, &value_),
                                   "a count overflows 128 bits");
    return *this;
  }
  constexpr Count& operator/=(Count other) {
    require<Error>(other.value_ != 0, "division of a count by zero");
    value_ /= other.value_;
    return *this;
  }

  friend constexpr Count operator+(Count a, Count b) { return a += b; }
  friend constexpr Count operator*(Count a, Count b) { return a *= b; }
  friend constexpr Count operator/(Count a, Count b) { return a /= b; }
  friend constexpr bool operator==(const Count&, const Count&) = default;
  friend constexpr auto operator<=>(const Count&, const Count&) = default;

  /// Every decimal digit.
  [[nodiscard]] std::string to_string() const {
    std::string digits;
    for (Wide rest = value_; rest != 0 || digits.empty(); rest /= 10) {
      digits.insert(0, 1, static_cast<char>('0' + (rest % 10)));
    }

    return digits;
  }

  friend std::ostream& operator<<(std::ostream& out, Count count) { return out << count.to_string(); }

 private:
  using Wide = __uint128_t;
  Wide value_ = 0;
};

}  // namespace metafx
