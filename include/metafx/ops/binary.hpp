#pragma once

#include <metafx/ops/unary.hpp>
#include <optional>

namespace metafx {
namespace detail {

constexpr void require_fitting_alpha(Scalar alpha, DType dtype) {
  require(is_inexact(dtype) || !alpha.is_floating_point(), "alpha ", alpha, " must be an integer for ", dtype,
          " tensors");
}

constexpr MetaTensor difference(const MetaTensor& a, const MetaTensor& b, Scalar alpha = 1) {
  require(a.dtype != DType::Bool && b.dtype != DType::Bool, "cannot subtract bools: use ^ or ~");
  require_fitting_alpha(alpha, result_type(a, b));
  return promoted(a, b);
}

}  // namespace detail

namespace ops {

/// A pointwise op of two operands, which broadcast and promote. The second may be a plain number.
struct Binary : Pointwise {
  static constexpr auto overloads = "Tensor Scalar";
  static constexpr auto operands = "self other";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) { return promoted(self, other); }
};

/// A binary op of numbers, which refuses bools.
struct NumericBinary : Binary {
  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) {
    detail::require_not_bool(result_type(self, other));
    return promoted(self, other);
  }
};

/// A binary op that turns integers and bools into floats.
struct FloatBinary : Binary {
  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) {
    const DType dtype = floating(result_type(self, other));
    return detail::elementwise_in(dtype, dtype, self, other);
  }
};

/// A binary op with a bool result.
struct Comparison : Binary {
  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) {
    return detail::elementwise_in(result_type(self, other), DType::Bool, self, other);
  }
};

/// A binary op of truth values.
struct Logical : Comparison {
  static constexpr auto overloads = "default";
};

/// A binary op of integers or bools.
struct Bitwise : Binary {
  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) {
    require(!is_inexact(result_type(self, other)), "needs integers or bools, not ", self, " and ", other);
    return promoted(self, other);
  }
};

/// `self + alpha * other`.
struct Add : Binary {
  static constexpr auto name = "add";

  Scalar alpha = 1;
  static constexpr auto attributes = fields(Field{"alpha", &Add::alpha});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) const {
    const MetaTensor sum = promoted(self, other);
    detail::require_fitting_alpha(alpha, sum.dtype);
    return sum;
  }
};

/// `self - alpha * other`.
struct Sub : Binary {
  static constexpr auto name = "sub";

  Scalar alpha = 1;
  static constexpr auto attributes = fields(Field{"alpha", &Sub::alpha});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) const {
    return detail::difference(self, other, alpha);
  }
};

/// `other - alpha * self`.
struct Rsub : Binary {
  static constexpr auto name = "rsub";

  Scalar alpha = 1;
  static constexpr auto attributes = fields(Field{"alpha", &Rsub::alpha});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) const {
    return detail::difference(other, self, alpha);
  }
};

/// `self / other`, rounded if `rounding_mode` is `"trunc"` or `"floor"`.
struct Div : Binary {
  static constexpr auto name = "div";
  static constexpr auto overloads = "Tensor Scalar Tensor_mode Scalar_mode";

  std::optional<FixedString> rounding_mode{};
  static constexpr auto attributes = fields(Field{"rounding_mode", &Div::rounding_mode});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) const {
    if (!rounding_mode) return FloatBinary::infer(self, other);
    require(*rounding_mode == "trunc" || *rounding_mode == "floor", "unknown rounding mode '", *rounding_mode, "'");
    return NumericBinary::infer(self, other);
  }
};

/// `torch.pow`. Either operand may be a plain number.
struct Pow : Binary {
  static constexpr auto name = "pow";
  static constexpr auto overloads = "Tensor_Scalar Scalar Tensor_Tensor";
  static constexpr auto in_place_overloads = "Scalar Tensor";
  static constexpr auto operands = "self exponent";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& exponent) {
    const DType dtype = result_type(self, exponent);
    if (exponent.number) {
      require(is_inexact(dtype) || exponent.number->to_int() >= 0, "cannot raise integers to a negative power");
      return empty_like(self, dtype);
    }
    detail::require_not_bool(dtype);
    return self.number ? exponent.new_empty(exponent.sizes, dtype) : promoted(self, exponent);
  }
};

/// `self * other`.
struct Mul : Binary {
  static constexpr auto name = "mul";
};

/// `torch.remainder`.
struct Remainder : NumericBinary {
  static constexpr auto name = "remainder";
};

/// `torch.fmod`.
struct Fmod : NumericBinary {
  static constexpr auto name = "fmod";
};

/// `self // other`.
struct FloorDivide : NumericBinary {
  static constexpr auto name = "floor_divide";
  static constexpr auto overloads = "default Scalar";
};

/// `torch.atan2`.
struct Atan2 : FloatBinary {
  static constexpr auto name = "atan2";
  static constexpr auto overloads = "default";
};

/// `torch.maximum`.
struct Maximum : Binary {
  static constexpr auto name = "maximum";
  static constexpr auto overloads = "default";
};

/// `torch.minimum`.
struct Minimum : Binary {
  static constexpr auto name = "minimum";
  static constexpr auto overloads = "default";
};

/// `torch.max` of two tensors.
struct MaxOther : Binary {
  static constexpr auto name = "max";
  static constexpr auto overloads = "other";
};

/// `torch.min` of two tensors.
struct MinOther : Binary {
  static constexpr auto name = "min";
  static constexpr auto overloads = "other";
};

/// `self == other`.
struct Eq : Comparison {
  static constexpr auto name = "eq";
};

/// `self != other`.
struct Ne : Comparison {
  static constexpr auto name = "ne";
};

/// `self < other`.
struct Lt : Comparison {
  static constexpr auto name = "lt";
};

/// `self <= other`.
struct Le : Comparison {
  static constexpr auto name = "le";
};

/// `self > other`.
struct Gt : Comparison {
  static constexpr auto name = "gt";
};

/// `self >= other`.
struct Ge : Comparison {
  static constexpr auto name = "ge";
};

/// `torch.logical_and`.
struct LogicalAnd : Logical {
  static constexpr auto name = "logical_and";
};

/// `torch.logical_or`.
struct LogicalOr : Logical {
  static constexpr auto name = "logical_or";
};

/// `torch.logical_xor`.
struct LogicalXor : Logical {
  static constexpr auto name = "logical_xor";
};

/// `torch.bitwise_and`.
struct BitwiseAnd : Bitwise {
  static constexpr auto name = "bitwise_and";
};

/// `torch.bitwise_or`.
struct BitwiseOr : Bitwise {
  static constexpr auto name = "bitwise_or";
};

/// `torch.bitwise_xor`.
struct BitwiseXor : Bitwise {
  static constexpr auto name = "bitwise_xor";
};

/// `self & other`.
struct And : Bitwise {
  static constexpr auto name = "__and__";
};

/// `self | other`.
struct Or : Bitwise {
  static constexpr auto name = "__or__";
};

}  // namespace ops

namespace detail {

using BinaryOps =
    Joined<WithInPlace<ops::Add, ops::Sub, ops::Mul, ops::Div, ops::Pow, ops::Remainder, ops::Fmod, ops::LogicalAnd,
                       ops::LogicalOr, ops::LogicalXor, ops::BitwiseAnd, ops::BitwiseOr, ops::BitwiseXor>,
           OpSet<ops::Rsub, ops::FloorDivide, ops::Atan2, ops::Maximum, ops::Minimum, ops::MaxOther, ops::MinOther,
                 ops::And, ops::Or, ops::Eq, ops::Ne, ops::Lt, ops::Le, ops::Gt, ops::Ge>>;

}  // namespace detail
}  // namespace metafx
