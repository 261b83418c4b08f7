#pragma once

// ATen's own convolutions on the CPU. `convolution` calls them inside its kernel, and a few programs call them
// directly.

#include <array>
#include <metafx/ops/checks.hpp>
#include <metafx/ops/convolution.hpp>

namespace metafx::ops {

/// Their settings. Each has some of them.
struct SlowConvKernel : Contraction {
  Dims kernel_size{};
  Dims stride = {1};
  Dims padding = {0};
  Dims output_padding = {0};
  Dims dilation = {1};
  OutputMask output_mask = {true, true, true};
  static constexpr auto attributes =
      fields(Field{"kernel_size", &SlowConvKernel::kernel_size}, Field{"stride", &SlowConvKernel::stride},
             Field{"padding", &SlowConvKernel::padding}, Field{"output_padding", &SlowConvKernel::output_padding},
             Field{"dilation", &SlowConvKernel::dilation}, Field{"output_mask", &SlowConvKernel::output_mask});
};

/// One of them, in `Rank` dimensions. It cannot be both `Dilated` and `Transposed`.
template <Int Rank, bool Dilated = false, bool Transposed = false>
struct SlowConv : SlowConvKernel {
  static constexpr auto name = [] {
    if (Dilated || Transposed) return detail::with_rank(Dilated ? "slow_conv_dilated" : "slow_conv_transpose", Rank);
    return detail::with_rank(Rank == 2 ? "_slow_conv" : "slow_conv", Rank, "_forward");
  }();
  static constexpr auto operands = "self weight bias?";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& weight,
                                           const MetaTensor& bias) const {
    const MetaTensor output = detail::convolved(kernel(), Rank, self, weight, bias);
    if constexpr (Rank == 2) return output;
    const MetaTensor plain = self.new_empty(output.sizes);
    return Transposed ? detail::resized_from(self, plain) : plain;
  }
  [[nodiscard]] constexpr Count flops(const MetaTensor& self, const MetaTensor& weight, const MetaTensor& bias) const {
    return kernel().flops(detail::as_batch(self, Rank), weight, bias);
  }

 private:
  [[nodiscard]] constexpr Convolution kernel() const {
    return {{}, stride, padding, dilation, Transposed, output_padding};
  }
};

/// The gradients of `SlowConv<2>`. Those of the others are `ConvolutionBackward`.
struct SlowConv2dBackward : SlowConvKernel {
  static constexpr auto name = "_slow_conv2d_backward";
  static constexpr auto overloads = "output_mask";
  static constexpr auto operands = "grad_output self weight";

  [[nodiscard]] constexpr std::array<MetaTensor, 3> infer(const MetaTensor& grad_output, const MetaTensor& self,
                                                          const MetaTensor& weight) const {
    return kernel().infer(grad_output, self, weight);
  }
  [[nodiscard]] constexpr Count flops(const MetaTensor& grad_output, const MetaTensor& self,
                                      const MetaTensor& weight) const {
    return kernel().flops(grad_output, self, weight);
  }

 private:
  [[nodiscard]] constexpr ConvolutionBackward kernel() const {
    return {{}, {}, stride, padding, {1}, false, {0}, 1, output_mask};
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

using SlowConvolutionOps = OpSet<ops::SlowConv<2>, ops::SlowConv<3>, ops::SlowConv<2, true>, ops::SlowConv<3, true>,
                                 ops::SlowConv<2, false, true>, ops::SlowConv<3, false, true>, ops::SlowConv2dBackward>;

}  // namespace metafx::detail
