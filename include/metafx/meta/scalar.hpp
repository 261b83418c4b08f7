#pragma once

#include <bit>
#include <concepts>
#include <metafx/meta/dtype.hpp>
#include <metafx/support/text.hpp>
#include <ostream>

namespace metafx {

/// A plain number that remembers whether it is a bool, an integer or a float, as `at::Scalar` does.
class Scalar {
 public:
  constexpr Scalar() = default;

  template <std::integral T>
  constexpr Scalar(T value)
      : bits_(static_cast<Int>(value)), dtype_(std::same_as<T, bool> ? DType::Bool : DType::Int64) {}

  template <std::floating_point T>
  constexpr Scalar(T value) : bits_(std::bit_cast<Int>(static_cast<double>(value))), dtype_(DType::Float64) {}

  /// `Bool`, `Int64` or `Float64`.
  [[nodiscard]] constexpr DType dtype() const { return dtype_; }
  [[nodiscard]] constexpr bool is_floating_point() const { return dtype_ == DType::Float64; }

  [[nodiscard]] constexpr double to_double() const {
    return is_floating_point() ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
  }
  /// Rounds towards zero.
  [[nodiscard]] constexpr Int to_int() const {
    if (!is_floating_point()) return bits_;
    return to_double() < 0 ? detail::ceil_to_int(to_double()) : detail::floor_to_int(to_double());
  }

  /// Compares kind and bits, so `1` differs from `1.0`, and a NaN equals itself.
  friend constexpr bool operator==(const Scalar&, const Scalar&) = default;

  friend std::ostream& operator<<(std::ostream& out, const Scalar& number) {
    if (number.is_floating_point()) return out << detail::float_text(number.to_double());
    if (number.dtype_ == DType::Bool) return out << (number.bits_ != 0 ? "true" : "false");
    return out << number.bits_;
  }

 private:
  Int bits_ = 0;
  DType dtype_ = DType::Int64;
};

}  // namespace metafx
