#pragma once

// Matrix products that are fused, grouped or in low precision.

#include <metafx/ops/matmul.hpp>
#include <metafx/ops/view.hpp>

namespace metafx::ops {

/// `addmm` followed by ReLU or GELU.
struct AddmmActivation : Contraction {
  static constexpr auto name = "_addmm_activation";
  static constexpr auto operands = Addmm::operands;
  Scalar beta = 1;
  Scalar alpha = 1;
  bool use_gelu = false;
  static constexpr auto attributes =
      fields(Field{"beta", &AddmmActivation::beta}, Field{"alpha", &AddmmActivation::alpha},
             Field{"use_gelu", &AddmmActivation::use_gelu});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& a, const MetaTensor& b) {
    return Addmm::infer(self, a, b);
  }
  static constexpr Count flops(const MetaTensor& self, const MetaTensor& a, const MetaTensor& b) {
    return Addmm::flops(self, a, b);
  }
};

/// The int32 product of int8 matrices.
struct IntMm : Contraction {
  static constexpr auto name = "_int_mm";
  static constexpr auto operands = "self mat2";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& mat2) {
    require(itemsize(self.dtype) == 1 && mat2.dtype == DType::Int8, "needs int8 matrices, not ", self, " and ", mat2);
    return self.new_empty(Mm::infer(cast(self, DType::Int8), mat2).sizes, DType::Int32);
  }

  static constexpr Count flops(const MetaTensor& self, const MetaTensor& mat2) {
    return Count(2) * infer(self, mat2).numel() * self.size(1);
  }
};

/// The product of two float8 matrices with their scales.
struct ScaledMm : Contraction {
  static constexpr auto name = "_scaled_mm";
  static constexpr auto operands = "self mat2 scale_a scale_b bias? scale_result?";
  std::optional<DType> out_dtype{};
  bool use_fast_accum = false;
  static constexpr auto attributes =
      fields(Field{"out_dtype", &ScaledMm::out_dtype}, Field{"use_fast_accum", &ScaledMm::use_fast_accum});

  /// The first two operands are the matrices.
  [[nodiscard]] constexpr MetaTensor infer(MetaTensors all) const {
    return all[0].new_empty(Mm::infer(all[0], cast(all[1], all[0].dtype)).sizes, out_dtype.value_or(all[0].dtype));
  }

  [[nodiscard]] constexpr Count flops(MetaTensors all) const { return Count(2) * infer(all).numel() * all[0].size(1); }
};

/// A linear layer whose weight is packed into `Bits` bits, with a row for each output.
template <Int Bits>
struct PackedLinear : Contraction {
  static constexpr auto name = Bits == 8 ? "_weight_int8pack_mm" : "_weight_int4pack_mm_for_cpu";
  static constexpr auto operands = "self mat2 scales|qScaleAndZeros";
  std::optional<Int> group_size{};
  static constexpr auto attributes = fields(Field{"qGroupSize", &PackedLinear::group_size});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& mat2, const MetaTensor& /*scales*/) {
    detail::require_floating(self);
    detail::require_rank(self, 2, "input");
    require(mat2.dim() == 2 && mat2.size(1) == self.size(1) / (8 / Bits), "input ", self.sizes,
            " does not match the packed weight ", mat2.sizes);
    return self.new_empty({self.size(0), mat2.size(0)});
  }

  static constexpr Count flops(const MetaTensor& self, const MetaTensor& mat2, const MetaTensor& scales) {
    return Count(2) * infer(self, mat2, scales).numel() * self.size(1);
  }
};

/// A product for each group, as the experts of a mixture need. `offs` divides a matrix among the groups, and is taken
/// to reach its end.
struct GroupedMm : Contraction {
  static constexpr auto name = "_grouped_mm";
  static constexpr auto operands = "self mat2 offs? bias?";
  std::optional<DType> out_dtype{};
  static constexpr auto attributes = fields(Field{"out_dtype", &GroupedMm::out_dtype});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& mat2, const MetaTensor& offs,
                                           const MetaTensor& /*bias*/) const {
    for (const MetaTensor* factor : {&self, &mat2})
      require(factor->dim() == 2 || factor->dim() == 3, "cannot group ", *factor);
    require(self.size(-1) == mat2.size(-2), "cannot multiply ", self, " by ", mat2);
    require(offs.defined() == (self.dim() == 2 || mat2.dim() == 2),
            "needs offsets if, and only if, a factor is a matrix");
    Dims sizes{self.size(-2), mat2.size(-1)};
    if (self.dim() == mat2.dim()) sizes.insert(0, (offs.defined() ? offs : self).size(0));
    // Its rows start at multiples of 16 bytes.
    const DType dtype = out_dtype.value_or(self.dtype);
    const Int alignment = 16 / std::max<Int>(itemsize(dtype), 1);
    Dims padded = sizes;
    padded.back() = detail::checked_mul(detail::ceil_div(padded.back(), alignment), alignment);
    return self.new_empty_strided(sizes, detail::dense_strides(padded), dtype);
  }

  static constexpr Count flops(const MetaTensor& self, const MetaTensor& mat2, const MetaTensor& /*offs*/,
                               const MetaTensor& /*bias*/) {
    const Int groups = self.dim() == 3 && mat2.dim() == 3 ? self.size(0) : 1;
    return Count(2) * groups * self.size(-2) * self.size(-1) * mat2.size(-1);
  }

  /// Each row or column of the divided matrix meets one group, so one token reads only the experts that it was sent to.
  static constexpr Count unread_bytes(const MetaTensor& self, const MetaTensor& mat2, const MetaTensor& /*offs*/,
                                      const MetaTensor& /*bias*/) {
    if (self.dim() == mat2.dim()) return 0;
    const MetaTensor& experts = self.dim() == 3 ? self : mat2;
    if (experts.strides.contains(0)) return 0;
    const Int idle = std::max<Int>(experts.size(0) - (self.dim() == 3 ? mat2.size(1) : self.size(0)), 0);
    return Count(idle) * experts.size(1) * experts.size(2) * itemsize(experts.dtype);
  }
};

/// The kernel of `bilinear` and of its gradients: a sum of products of three tensors, each with dimensions inserted.
struct Trilinear : Contraction {
  static constexpr auto name = "_trilinear";
  static constexpr auto operands = "i1 i2 i3";
  Dims expand1{};
  Dims expand2{};
  Dims expand3{};
  Dims sumdim{};
  Int unroll_dim = 1;
  static constexpr auto attributes =
      fields(Field{"expand1", &Trilinear::expand1}, Field{"expand2", &Trilinear::expand2},
             Field{"expand3", &Trilinear::expand3}, Field{"sumdim", &Trilinear::sumdim},
             Field{"unroll_dim", &Trilinear::unroll_dim});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& i1, const MetaTensor& i2, const MetaTensor& i3) const {
    detail::require_same_dtype(i1, i2);
    detail::require_same_dtype(i1, i3);
    const Dims all = broadcast_sizes(broadcast_sizes(spread(i1, expand1), spread(i2, expand2)), spread(i3, expand3));
    const Dims summed = wrap_dims(sumdim, all.size());
    Dims sizes;
    for (Int dim = 0; dim < all.size(); ++dim) {
      if (!summed.contains(dim)) sizes.push_back(all[dim]);
    }
    return i1.new_empty(sizes);
  }

  /// The first two are multiplied first, once for each position of `unroll_dim`. A product that sums nothing is
  /// pointwise.
  [[nodiscard]] constexpr Count flops(const MetaTensor& i1, const MetaTensor& i2, const MetaTensor& i3) const {
    Dims first = broadcast_sizes(spread(i1, expand1), spread(i2, expand2));
    Dims second = broadcast_sizes(first, spread(i3, expand3));
    require(first.size() == second.size(), "its operands spread to different ranks");
    const Int unrolled = wrap_dim(unroll_dim, first.size());
    first[unrolled] = second[unrolled];
    bool first_sums = false;
    bool second_sums = false;
    for (const Int dim : wrap_dims(sumdim, first.size())) {
      if (dim == unrolled) continue;
      const bool is_early = wrap_dims(expand3, first.size()).contains(dim);
      first_sums = first_sums || is_early;
      second_sums = second_sums || !is_early;
      if (is_early) second[dim] = 1;
    }
    if (i1.numel() == 0 || i2.numel() == 0 || i3.numel() == 0) return 0;
    return Count(2) * (Count(first_sums ? numel(first) : 0) + (second_sums ? numel(second) : 0));
  }

 private:
  static constexpr Dims spread(const MetaTensor& tensor, const Dims& inserted) {
    Dims sizes = tensor.sizes;
    const Int rank = tensor.dim() + inserted.size();
    const Dims positions = wrap_dims(inserted, rank);
    for (Int dim = 0; dim < rank; ++dim) {
      if (positions.contains(dim)) sizes.insert(dim, 1);
    }
    return sizes;
  }
};

/// `torch.addr`. Like `outer`, it sums nothing, and so is pointwise.
struct Addr {
  static constexpr auto name = "addr";
  static constexpr auto operands = "self vec1 vec2";
  static constexpr Work work = Work::Pointwise;
  Scalar beta = 1;
  Scalar alpha = 1;
  static constexpr auto attributes = fields(Field{"beta", &Addr::beta}, Field{"alpha", &Addr::alpha});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& vec1, const MetaTensor& vec2) {
    detail::require_rank(vec1, 1, "vec1");
    detail::require_rank(vec2, 1, "vec2");
    const Dims sizes{vec1.size(0), vec2.size(0)};
    detail::require_expandable(self, sizes, "the addend");
    return promoted(Expand{{}, sizes}.infer(self), Unsqueeze{{}, 1}.infer(vec1), vec2);
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

using ProductOps = OpSet<ops::AddmmActivation, ops::IntMm, ops::ScaledMm, ops::PackedLinear<8>, ops::PackedLinear<4>,
                         ops::GroupedMm, ops::Trilinear, ops::Addr>;

}  // namespace metafx::detail
