#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <metafx/meta/dtype.hpp>
#include <metafx/support/text.hpp>
#include <ostream>
#include <string>

namespace metafx {

/// A plain number that remembers whether it is a bool, an integer, a float or complex, as `at::Scalar` does.
class Scalar {
 public:
  constexpr Scalar() = default;

  template <std::integral T>
  constexpr Scalar(T value)
      : bits_(std::bit_cast<Bits>(static_cast<Int>(value))),
        dtype_(std::same_as<T, bool> ? DType::Bool : DType::Int64) {}

  template <std::floating_point T>
  constexpr Scalar(T value) : bits_(std::bit_cast<Bits>(static_cast<double>(value))), dtype_(DType::Float64) {}

  static constexpr Scalar complex(double real, double imaginary) {
    Scalar number(real);
    number.imaginary_bits_ = std::bit_cast<Bits>(imaginary);
    number.dtype_ = DType::Complex128;
    return number;
  }

  /// `Bool`, `Int64`, `Float64` or `Complex128`.
  [[nodiscard]] constexpr DType dtype() const { return dtype_; }
  [[nodiscard]] constexpr bool is_floating_point() const { return dtype_ == DType::Float64; }

  [[nodiscard]] constexpr bool is_complex() const { return dtype_ == DType::Complex128; }

  /// Of a complex number, the real part.
  [[nodiscard]] constexpr double to_double() const {
    return is_integral() ? static_cast<double>(std::bit_cast<Int>(bits_)) : std::bit_cast<double>(bits_);
  }
  [[nodiscard]] constexpr double imaginary() const { return std::bit_cast<double>(imaginary_bits_); }

  /// Whether both have one value, as `1` and `1.0` do.
  [[nodiscard]] constexpr bool equals(Scalar other) const {
    return to_double() == other.to_double() && imaginary() == other.imaginary();
  }
  /// Rounds towards zero.
  [[nodiscard]] constexpr Int to_int() const {
    if (is_integral()) return std::bit_cast<Int>(bits_);
    return to_double() < 0 ? detail::ceil_to_int(to_double()) : detail::floor_to_int(to_double());
  }

  /// Compares kind and bits, so `1` differs from `1.0`, and a NaN equals itself.
  friend constexpr bool operator==(const Scalar&, const Scalar&) = default;

  friend std::ostream& operator<<(std::ostream& out, const Scalar& number) {
    if (number.is_complex()) {
      const std::string imaginary = detail::float_text(number.imaginary());
      return out << '(' << detail::float_text(number.to_double()) << (imaginary.starts_with('-') ? "" : "+")
                 << imaginary << "j)";
    }
    if (number.is_floating_point()) return out << detail::float_text(number.to_double());
    if (number.dtype_ == DType::Bool) return out << (number.to_int() != 0 ? "true" : "false");
    return out << number.to_int();
  }

 private:
  // In halves, so as to need no alignment to 8 bytes. That keeps a MetaTensor within the 256 that g++ copies inline.
  struct Bits {
    std::uint32_t first = 0;
    std::uint32_t second = 0;

    friend constexpr bool operator==(const Bits&, const Bits&) = default;
  };

  [[nodiscard]] constexpr bool is_integral() const { return !is_floating_point() && !is_complex(); }

  Bits bits_{};
  Bits imaginary_bits_{};
  DType dtype_ = DType::Int64;
};

}  // namespace metafx
