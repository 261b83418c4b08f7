#pragma once

// The rarer pointwise functions.

#include <metafx/ops/activation.hpp>
#include <metafx/ops/binary.hpp>

namespace metafx::ops {

/// A binary op that is defined only for floats.
struct RealBinary : Binary {
  static constexpr auto overloads = "default";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) {
    const MetaTensor result = promoted(self, other);
    detail::require_floating(result);
    return result;
  }
};

/// A shift of the bits of integers.
struct Shift : Bitwise {
  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& other) {
    detail::require_not_bool(result_type(self, other));
    return Bitwise::infer(self, other);
  }
};

/// `torch.acosh`.
struct Acosh : FloatUnary {
  static constexpr auto name = "acosh";
};

/// `torch.asinh`.
struct Asinh : FloatUnary {
  static constexpr auto name = "asinh";
};

/// `torch.atanh`.
struct Atanh : FloatUnary {
  static constexpr auto name = "atanh";
};

/// `torch.sinc`.
struct Sinc : FloatUnary {
  static constexpr auto name = "sinc";
};

/// `torch.lgamma`.
struct Lgamma : FloatUnary {
  static constexpr auto name = "lgamma";
};

/// `torch.digamma`.
struct Digamma : FloatUnary {
  static constexpr auto name = "digamma";
};

/// `torch.i0`.
struct I0 : FloatUnary {
  static constexpr auto name = "i0";
};

/// `torch.special.entr`.
struct SpecialEntr : FloatUnary {
  static constexpr auto name = "special_entr";
};

/// `torch.special.erfcx`.
struct SpecialErfcx : FloatUnary {
  static constexpr auto name = "special_erfcx";
};

/// `torch.special.i0e`.
struct SpecialI0e : FloatUnary {
  static constexpr auto name = "special_i0e";
};

/// `torch.special.i1`.
struct SpecialI1 : FloatUnary {
  static constexpr auto name = "special_i1";
};

/// `torch.special.i1e`.
struct SpecialI1e : FloatUnary {
  static constexpr auto name = "special_i1e";
};

/// `torch.special.log_ndtr`.
struct SpecialLogNdtr : FloatUnary {
  static constexpr auto name = "special_log_ndtr";
};

/// `torch.special.ndtri`.
struct SpecialNdtri : FloatUnary {
  static constexpr auto name = "special_ndtri";
};

/// `torch.frac`.
struct Frac : Activation {
  static constexpr auto name = "frac";
};

/// `torch.isneginf`.
struct Isneginf : Predicate {
  static constexpr auto name = "isneginf";
};

/// `torch.isposinf`.
struct Isposinf : Predicate {
  static constexpr auto name = "isposinf";
};

/// `torch.signbit`.
struct Signbit : Predicate {
  static constexpr auto name = "signbit";
};

/// `torch.complex` or, if `Polar`, `torch.polar`.
template <bool Polar>
struct MakeComplex : Pointwise {
  static constexpr auto name = Polar ? "polar" : "complex";
  static constexpr auto operands = Polar ? "abs angle" : "real imag";

  static constexpr MetaTensor infer(const MetaTensor& first, const MetaTensor& second) {
    detail::require_floating(first);
    detail::require_same_dtype(first, second);
    require(first.dtype != DType::BFloat16, "has no complex dtype for ", first);
    return elementwise(detail::complex_dtype(first.dtype), first, second);
  }
};

/// The kernel of `torch.conj_physical`.
struct ConjPhysical : Pointwise {
  static constexpr auto name = "_conj_physical";
  static constexpr auto operands = "self";

  static constexpr MetaTensor infer(const MetaTensor& self) { return empty_like(self); }
};

/// `torch.hypot`.
struct Hypot : RealBinary {
  static constexpr auto name = "hypot";
};

/// `torch.logaddexp`.
struct Logaddexp : RealBinary {
  static constexpr auto name = "logaddexp";
};

/// `torch.logaddexp2`.
struct Logaddexp2 : RealBinary {
  static constexpr auto name = "logaddexp2";
};

/// `torch.nextafter`.
struct Nextafter : RealBinary {
  static constexpr auto name = "nextafter";
};

/// `torch.copysign`.
struct Copysign : FloatBinary {
  static constexpr auto name = "copysign";
};

/// `torch.polygamma`.
struct Polygamma : FloatUnary {
  static constexpr auto name = "polygamma";
  Int n = 0;
  static constexpr auto attributes = fields(Field{"n", &Polygamma::n});
};

/// `torch.logit`.
struct Logit : FloatUnary {
  static constexpr auto name = "logit";
  std::optional<double> eps{};
  static constexpr auto attributes = fields(Field{"eps", &Logit::eps});
};

/// The gradient of `logit`.
struct LogitBackward : PointwiseBackward {
  static constexpr auto name = "logit_backward";
  std::optional<double> eps{};
  static constexpr auto attributes = fields(Field{"eps", &LogitBackward::eps});
};

/// `torch.round` to a number of decimals.
struct RoundDecimals : Activation {
  static constexpr auto name = "round";
  static constexpr auto overloads = "decimals";
  Int decimals = 0;
  static constexpr auto attributes = fields(Field{"decimals", &RoundDecimals::decimals});
};

/// `torch.angle`.
struct Angle : Unary {
  static constexpr auto name = "angle";

  static constexpr MetaTensor infer(const MetaTensor& self) {
    return is_complex(self.dtype) ? self.new_empty(self.sizes, detail::real_dtype(self.dtype))
                                  : FloatUnary::infer(self);
  }
};

/// `torch.frexp`: mantissas and exponents.
struct Frexp : Pointwise {
  static constexpr auto name = "frexp";
  static constexpr auto overloads = "Tensor";
  static constexpr auto operands = "self";

  static constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) {
    detail::require_floating(self);
    return {empty_like(self), empty_like(self, DType::Int32)};
  }
};

/// `torch.fmax`.
struct Fmax : Binary {
  static constexpr auto name = "fmax";
  static constexpr auto overloads = "default";
};

/// `torch.fmin`.
struct Fmin : Binary {
  static constexpr auto name = "fmin";
  static constexpr auto overloads = "default";
};

/// `torch.xlogy`.
struct Xlogy : FloatBinary {
  static constexpr auto name = "xlogy";
  static constexpr auto overloads = "Tensor";
};

/// `torch.special.xlog1py`.
struct SpecialXlog1py : FloatBinary {
  static constexpr auto name = "special_xlog1py";
  static constexpr auto overloads = "default";
};

/// `self << other`.
struct LeftShift : Shift {
  static constexpr auto name = "__lshift__";
};

/// `self >> other`.
struct RightShift : Shift {
  static constexpr auto name = "__rshift__";
};

}  // namespace metafx::ops

namespace metafx::detail {

using SpecialOps =
    Joined<WithInPlace<ops::Acosh, ops::Asinh, ops::Atanh, ops::Sinc, ops::Lgamma, ops::Digamma, ops::Frac, ops::Logit>,
           OpSet<ops::I0, ops::SpecialEntr, ops::SpecialErfcx, ops::SpecialI0e, ops::SpecialI1, ops::SpecialI1e,
                 ops::SpecialLogNdtr, ops::SpecialNdtri, ops::Isneginf, ops::Isposinf, ops::Signbit, ops::Hypot,
                 ops::MakeComplex<false>, ops::MakeComplex<true>, ops::ConjPhysical, ops::Logaddexp, ops::Logaddexp2,
                 ops::Nextafter, ops::Copysign, ops::Polygamma, ops::LogitBackward, ops::RoundDecimals, ops::Angle,
                 ops::Frexp, ops::Fmax, ops::Fmin, ops::Xlogy, ops::SpecialXlog1py, ops::LeftShift, ops::RightShift>>;

}  // namespace metafx::detail
