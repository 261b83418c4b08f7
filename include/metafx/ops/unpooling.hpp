#pragma once

// Pooling over windows that a tensor decides, and its inverse.

#include <metafx/ops/pooling.hpp>

namespace metafx::ops {

/// The settings of the ops below. Each has some of them.
struct IrregularPooling : Pooling {
  Dims output_size{};
  Dims kernel_size{};
  Dims stride{};
  Dims padding{};
  static constexpr auto attributes =
      fields(Field{"output_size", &IrregularPooling::output_size}, Field{"kernel_size", &IrregularPooling::kernel_size},
             Field{"stride", &IrregularPooling::stride}, Field{"padding", &IrregularPooling::padding});
};

/// `torch.nn.functional.max_unpool2d` and `max_unpool3d`.
template <Int Rank>
struct MaxUnpool : IrregularPooling {
  static constexpr auto name = detail::with_rank("max_unpool", Rank);
  static constexpr auto operands = "self indices";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& indices) const {
    detail::require_sizes(indices, self.sizes, "the indices");
    require(output_size.size() == Rank, "output_size ", output_size, " must have ", Rank, " values");
    return detail::resampled(self, output_size, Rank == 2);
  }
};

/// `torch.nn.functional.fractional_max_pool2d` and `fractional_max_pool3d`: values and indices.
template <Int Rank>
struct FractionalMaxPool : IrregularPooling {
  static constexpr auto name = detail::with_rank("fractional_max_pool", Rank);
  static constexpr auto operands = "self random_samples";

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self,
                                                          const MetaTensor& /*random_samples*/) const {
    return detail::with_indices(
        detail::resampled(self, detail::per_dimension(output_size, Rank, "output_size"), false));
  }
};

/// The gradient of `FractionalMaxPool`.
template <Int Rank>
struct FractionalMaxPoolBackward : IrregularPooling {
  static constexpr auto name = detail::with_rank("fractional_max_pool", Rank, "_backward");
  static constexpr auto operands = "grad_output self indices";

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self,
                                    const MetaTensor& /*indices*/) {
    return detail::pooling_gradient(grad_output, self, Rank, false);
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

template <Int... Ranks>
using UnpoolingOpsOf =
    OpSet<ops::MaxUnpool<Ranks>..., ops::FractionalMaxPool<Ranks>..., ops::FractionalMaxPoolBackward<Ranks>...>;

using UnpoolingOps = UnpoolingOpsOf<2, 3>;

}  // namespace metafx::detail
