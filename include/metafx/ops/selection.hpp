#pragma once

// Pointwise ops that choose between, bound or blend their operands.

#include <metafx/ops/unary.hpp>

namespace metafx::ops {

/// `torch.where`. Either branch may be a plain number.
struct Where : Pointwise {
  static constexpr auto name = "where";
  static constexpr auto overloads = "self ScalarOther ScalarSelf Scalar";
  static constexpr auto operands = "condition self other";

  static constexpr MetaTensor infer(const MetaTensor& condition, const MetaTensor& self, const MetaTensor& other) {
    require(condition.dtype == DType::Bool || condition.dtype == DType::UInt8, "the condition must be bool, not ",
            condition);
    const DType dtype = result_type(self, other);
    return elementwise(dtype, cast(condition, DType::Bool), cast(self, dtype), cast(other, dtype));
  }
};

/// `Tensor.masked_fill`.
struct MaskedFill : Pointwise {
  static constexpr auto name = "masked_fill";
  static constexpr auto overloads = "Scalar Tensor";
  static constexpr auto operands = "self mask value";
  static constexpr bool writes_to_expanded = true;

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& mask, const MetaTensor& value) {
    require(mask.dtype == DType::Bool, "the mask must be bool, not ", mask);
    detail::require_rank(value, 0, "the value");
    return self.new_empty(broadcast_sizes(self.sizes, mask.sizes));
  }
};

/// `torch.clamp`, between tensors or plain numbers.
struct Clamp : Pointwise {
  static constexpr auto name = "clamp";
  static constexpr auto overloads = "default Tensor";
  static constexpr auto operands = "self min? max?";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& min, const MetaTensor& max) {
    require(min.defined() || max.defined(), "needs a minimum or a maximum");
    const DType dtype = result_type(self, min, max);
    detail::require_real(dtype);
    if (min.number || max.number || (min.defined() && max.defined())) detail::require_not_bool(dtype);
    return min.number || max.number ? detail::elementwise_in(dtype, dtype, self) : promoted(self, min, max);
  }
};

/// `torch.clamp_min`.
struct ClampMin : Pointwise {
  static constexpr auto name = "clamp_min";
  static constexpr auto overloads = "default Tensor";
  static constexpr auto operands = "self min";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& min) {
    return Clamp::infer(self, min, {});
  }
};

/// `torch.clamp_max`.
struct ClampMax : Pointwise {
  static constexpr auto name = "clamp_max";
  static constexpr auto overloads = "default Tensor";
  static constexpr auto operands = "self max";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& max) {
    return Clamp::infer(self, {}, max);
  }
};

/// `self + weight * (end - self)`.
struct Lerp : Pointwise {
  static constexpr auto name = "lerp";
  static constexpr auto overloads = "Scalar Tensor";
  static constexpr auto operands = "self end weight";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& end, const MetaTensor& weight) {
    detail::require_inexact(weight.number ? self.dtype : result_type(self, end, weight));
    detail::require_same_dtype(self, end);
    if (weight.number) return elementwise(self.dtype, self, end);
    if (weight.dim() > 0) detail::require_same_dtype(self, weight);
    return promoted(self, end, weight);
  }
};

/// `self + value * tensor1 * tensor2`.
struct Addcmul : Pointwise {
  static constexpr auto name = "addcmul";
  static constexpr auto operands = "self tensor1 tensor2";

  Scalar value = 1;
  static constexpr auto attributes = fields(Field{"value", &Addcmul::value});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& tensor1, const MetaTensor& tensor2) {
    detail::require_not_bool(result_type(self, tensor1, tensor2));
    return promoted(self, tensor1, tensor2);
  }
};

/// `self + value * tensor1 / tensor2`.
struct Addcdiv : Pointwise {
  static constexpr auto name = "addcdiv";
  static constexpr auto operands = "self tensor1 tensor2";

  Scalar value = 1;
  static constexpr auto attributes = fields(Field{"value", &Addcdiv::value});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& tensor1, const MetaTensor& tensor2) {
    detail::require_inexact(result_type(tensor1, tensor2));
    return promoted(self, tensor1, tensor2);
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

using SelectionOps = WithInPlace<ops::MaskedFill, ops::Clamp, ops::ClampMin, ops::ClampMax, ops::Lerp, ops::Addcmul,
                                 ops::Addcdiv>::With<ops::Where>;

}  // namespace metafx::detail
