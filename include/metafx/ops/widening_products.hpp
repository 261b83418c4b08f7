#pragma once

// The products with an `out_dtype`, which only CUDA has.

#include <metafx/ops/out.hpp>

namespace metafx {

namespace detail {

constexpr MetaTensor widened(const MetaTensor& product, DType dtype) {
  const bool is_16_bit = product.dtype == DType::Float16 || product.dtype == DType::BFloat16;
  require(dtype == product.dtype || (is_16_bit && dtype == DType::Float32), "a product in ", product.dtype,
          " cannot have a result in ", dtype);
  return product.new_empty(product.sizes, dtype);
}

}  // namespace detail

namespace ops {

/// A product whose result may be float32 where its factors have 16 bits.
template <const detail::ProductKernel& Kernel>
struct WideningProduct : Contraction {
  static constexpr auto name = Kernel.name;
  static constexpr auto overloads = "dtype";
  static constexpr auto operands = Kernel.operands;
  static constexpr Dimensions dimensions = Kernel.formula;

  DType out_dtype = DType::Float32;
  static constexpr auto attributes = fields(Field{"out_dtype", &WideningProduct::out_dtype});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& a, const MetaTensor& b) const {
    return detail::widened(Kernel.result(a, b), out_dtype);
  }
  static constexpr Count flops(const MetaTensor& a, const MetaTensor& b) { return detail::product_flops(a, b); }
};

/// The same with an addend, which has the dtype of the factors or of the result.
template <const detail::ProductKernel& Kernel>
struct WideningAddProduct : Contraction {
  static constexpr auto name = Kernel.name;
  static constexpr auto overloads = "dtype";
  static constexpr auto operands = Kernel.operands;
  static constexpr Dimensions dimensions = Kernel.formula;

  DType out_dtype = DType::Float32;
  Scalar beta = 1;
  Scalar alpha = 1;
  static constexpr auto attributes =
      fields(Field{"out_dtype", &WideningAddProduct::out_dtype}, Field{"beta", &WideningAddProduct::beta},
             Field{"alpha", &WideningAddProduct::alpha});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& a, const MetaTensor& b) const {
    const MetaTensor product = detail::widened(Kernel.result(a, b), out_dtype);
    if (self.dtype != out_dtype) detail::require_same_dtype(a, self);
    detail::require_expandable(self, product.sizes, "the addend");
    return product;
  }
  static constexpr Count flops(const MetaTensor& /*self*/, const MetaTensor& a, const MetaTensor& b) {
    return detail::product_flops(a, b);
  }
};

using WideningMm = WideningProduct<detail::mm_kernel>;               ///< `torch.mm` with `out_dtype`.
using WideningBmm = WideningProduct<detail::bmm_kernel>;             ///< `torch.bmm` with `out_dtype`.
using WideningAddmm = WideningAddProduct<detail::addmm_kernel>;      ///< `torch.addmm` with `out_dtype`.
using WideningBaddbmm = WideningAddProduct<detail::baddbmm_kernel>;  ///< `torch.baddbmm` with `out_dtype`.

}  // namespace ops

namespace detail {

template <class... Ops>
using WithOut = OpSet<Ops..., ops::Out<Ops>...>;

using WideningProductOps = WithOut<ops::WideningMm, ops::WideningBmm, ops::WideningAddmm, ops::WideningBaddbmm>;

}  // namespace detail
}  // namespace metafx
