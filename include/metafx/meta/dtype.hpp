#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <ostream>
#include <string_view>

namespace metafx {

/// The element type of a tensor. `Undefined` belongs to the absent tensor.
enum class DType : std::uint8_t {
  Undefined,
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex32,
  Complex64,
  Complex128,
  UInt16,
  UInt32,
  UInt64,
  Float8E4M3FN,
  Float8E5M2,
  Float8E4M3FNUZ,
  Float8E5M2FNUZ,
  Float8E8M0FNU,
};

namespace detail {

enum class NumberKind : std::uint8_t { None, Bool, Integer, Floating, Complex };

struct DTypeFacts {
  std::string_view name;
  Int bytes;
  NumberKind kind;
};

inline constexpr auto dtype_facts = std::to_array<DTypeFacts>({
    {"undefined", 0, NumberKind::None},
    {"bool", 1, NumberKind::Bool},
    {"uint8", 1, NumberKind::Integer},
    {"int8", 1, NumberKind::Integer},
    {"int16", 2, NumberKind::Integer},
    {"int32", 4, NumberKind::Integer},
    {"int64", 8, NumberKind::Integer},
    {"float16", 2, NumberKind::Floating},
    {"bfloat16", 2, NumberKind::Floating},
    {"float32", 4, NumberKind::Floating},
    {"float64", 8, NumberKind::Floating},
    {"complex32", 4, NumberKind::Complex},
    {"complex64", 8, NumberKind::Complex},
    {"complex128", 16, NumberKind::Complex},
    {"uint16", 2, NumberKind::Integer},
    {"uint32", 4, NumberKind::Integer},
    {"uint64", 8, NumberKind::Integer},
    {"float8_e4m3fn", 1, NumberKind::Floating},
    {"float8_e5m2", 1, NumberKind::Floating},
    {"float8_e4m3fnuz", 1, NumberKind::Floating},
    {"float8_e5m2fnuz", 1, NumberKind::Floating},
    {"float8_e8m0fnu", 1, NumberKind::Floating},
});

constexpr const DTypeFacts& facts_of(DType dtype) { return dtype_facts[static_cast<std::size_t>(dtype)]; }

constexpr NumberKind kind_of(DType dtype) { return facts_of(dtype).kind; }

}  // namespace detail

/// PyTorch's name for `dtype`, such as `"float32"`.
constexpr std::string_view name_of(DType dtype) { return detail::facts_of(dtype).name; }

/// Prints PyTorch's name for `dtype`.
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

/// Bytes per element.
constexpr Int itemsize(DType dtype) { return detail::facts_of(dtype).bytes; }

/// Whether `dtype` holds real floating-point numbers.
constexpr bool is_floating_point(DType dtype) { return detail::kind_of(dtype) == detail::NumberKind::Floating; }

/// Whether `dtype` holds complex numbers.
constexpr bool is_complex(DType dtype) { return detail::kind_of(dtype) == detail::NumberKind::Complex; }

/// Whether `dtype` is floating-point or complex, and so can have a gradient.
constexpr bool is_inexact(DType dtype) { return detail::kind_of(dtype) >= detail::NumberKind::Floating; }

/// Whether an op may write a result of dtype `from` into a tensor of dtype `to`, as `torch.can_cast`.
constexpr bool can_cast(DType from, DType to) { return detail::kind_of(from) <= detail::kind_of(to); }

namespace detail {

// The dtype that PyTorch calls `name`, if there is one.
constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 1; i < dtype_facts.size(); ++i) {
    if (dtype_facts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

// The dtype of the real part.
constexpr DType real_dtype(DType dtype) {
  switch (dtype) {
    case DType::Complex32: return DType::Float16;
    case DType::Complex64: return DType::Float32;
    case DType::Complex128: return DType::Float64;
    default: return dtype;
  }
}

// The complex dtype whose parts can hold the floating-point `dtype`.
constexpr DType complex_dtype(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::Float16: return DType::Complex32;
    case DType::Float64: return DType::Complex128;
    default: return DType::Complex64;
  }
}

// The dtype in which kernels accumulate `dtype`.
constexpr DType accumulation_dtype(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16 ? DType::Float32 : dtype;
}

// For two different real dtypes, `low` before `high` in the enumeration.
constexpr DType promote_reals(DType low, DType high) {
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  return high;
}

}  // namespace detail

/// The smallest dtype that holds both, as `torch.promote_types`.
constexpr DType promote_types(DType a, DType b) {
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == high || low == DType::Undefined) return high;
  if (high > DType::Complex128) {
    require(!is_floating_point(high) && is_floating_point(low), "PyTorch cannot promote ", a, " with ", b);
    return low;
  }
  if (!is_complex(high)) return detail::promote_reals(low, high);
  const DType first = detail::real_dtype(low);
  const DType second = detail::real_dtype(high);
  return detail::complex_dtype(detail::promote_reals(std::min(first, second), std::max(first, second)));
}

}  // namespace metafx
