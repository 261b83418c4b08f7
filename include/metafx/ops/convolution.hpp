#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/padding.hpp>
#include <metafx/ops/view.hpp>
#include <optional>

namespace metafx::ops {

/// The kernel of every convolution, plain or transposed, over a batch.
struct Convolution : Contraction {
  static constexpr auto name = "convolution";
  static constexpr auto operands = "input weight bias?";

  Dims stride = {1};
  Dims padding = {0};
  Dims dilation = {1};
  bool transposed = false;
  Dims output_padding = {0};
  Int groups = 1;
  static constexpr auto attributes =
      fields(Field{"stride", &Convolution::stride}, Field{"padding", &Convolution::padding},
             Field{"dilation", &Convolution::dilation}, Field{"transposed", &Convolution::transposed},
             Field{"output_padding", &Convolution::output_padding}, Field{"groups", &Convolution::groups});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& weight,
                                           const MetaTensor& bias) const {
    const Dims sizes = output_sizes(input, weight);
    detail::require_same_dtype(input, weight);
    detail::require_same_dtype(input, bias);
    if (bias.defined()) detail::require_sizes(bias, {sizes[1]}, "bias");
    const MetaTensor output = laid_out(input, weight, sizes);
    const bool is_resized =
        transposed && groups == 1 && input.dim() == 5 && input.device == Device::CPU && !runs_on_onednn(input);
    return is_resized ? detail::resized_from(input, output) : output;
  }

  [[nodiscard]] constexpr Count flops(const MetaTensor& input, const MetaTensor& weight,
                                      const MetaTensor& /*bias*/) const {
    const Int positions = transposed ? input.numel() : numel(output_sizes(input, weight));
    return Count(2) * positions * numel(weight.sizes.last(weight.dim() - 1));
  }

  /// A new tensor of `sizes`, laid out like the result and the gradients: channels-last if the input or the weight is.
  [[nodiscard]] constexpr MetaTensor laid_out(const MetaTensor& input, const MetaTensor& weight,
                                              const Dims& sizes) const {
    if (input.numel() == 0 || !can_be_channels_last(input)) return input.new_empty(sizes);
    if (input.dim() > 3)
      return input.new_empty(sizes, std::max(input.suggest_memory_format(), weight.suggest_memory_format()));
    // A sequence runs as an image of height 1, after its input has been made contiguous.
    const Unsqueeze as_image{{}, 2};
    const Dims image{sizes[0], sizes[1], 1, sizes[2]};
    return Squeeze{{}, Dims{2}}.infer(laid_out(as_image.infer(contiguous(input)), as_image.infer(weight), image));
  }

 private:
  // cuDNN has no such kernels in float64, and on the CPU only oneDNN has them in three dimensions.
  [[nodiscard]] constexpr bool can_be_channels_last(const MetaTensor& input) const {
    if (input.device == Device::CUDA) return input.dtype != DType::Float64;
    return input.dim() < 5 || runs_on_onednn(input);
  }

  [[nodiscard]] constexpr bool runs_on_onednn(const MetaTensor& input) const {
    const Dims strides = detail::per_dimension(stride, 3, "stride");
    const Dims extras = detail::per_dimension(output_padding, 3, "output_padding");
    return input.dtype != DType::Float64 && std::ranges::equal(extras, strides, std::less());
  }

  [[nodiscard]] constexpr Dims output_sizes(const MetaTensor& input, const MetaTensor& weight) const {
    const Int rank = weight.dim() - 2;
    require(rank >= 1 && rank <= 3, "weight must have 3 to 5 dimensions, not ", weight.sizes);
    detail::require_rank(input, weight.dim(), "input");
    require(groups > 0 && weight.size(0) >= groups && weight.size(0) % groups == 0, "weight ", weight.sizes,
            " does not divide into ", groups, " groups");
    const Int grouped = detail::checked_mul(weight.size(1), groups);
    const Int channels = transposed ? weight.size(0) : grouped;
    require(input.size(1) == channels, "input has ", input.size(1), " channels, weight ", weight.sizes, " expects ",
            channels);

    const Dims strides = detail::per_dimension(stride, rank, "stride");
    const Dims pads = detail::per_dimension(padding, rank, "padding");
    const Dims dilations = detail::per_dimension(dilation, rank, "dilation");
    const Dims extras = detail::per_dimension(output_padding, rank, "output_padding");
    Dims sizes{input.size(0), transposed ? grouped : weight.size(0)};
    for (Int i = 0; i < rank; ++i) {
      require(strides[i] > 0 && dilations[i] > 0 && pads[i] >= 0 && extras[i] >= 0,
              "stride and dilation must be positive, and padding not negative");
      require(input.sizes[i + 2] > 0 || input.size(0) == 0, "only the batch of ", input, " may be empty");
      const Int reach = detail::checked_add(detail::checked_mul(dilations[i], weight.sizes[i + 2] - 1), 1);
      const Int slack = detail::checked_sub(reach, detail::checked_mul(2, pads[i]));
      if (transposed) {
        require(extras[i] < std::max(strides[i], dilations[i]), "output_padding must be less than stride or dilation");
        sizes.push_back(detail::checked_add(detail::checked_mul(input.sizes[i + 2] - 1, strides[i]),
                                            detail::checked_add(slack, extras[i])));
      } else {
        sizes.push_back(detail::floor_div(detail::checked_sub(input.sizes[i + 2], slack), strides[i]) + 1);
      }
      require(sizes.back() > 0, "input ", input.sizes, " is too small for weight ", weight.sizes, " with padding ",
              padding);
    }
    return sizes;
  }
};

/// `convolution` with cuDNN's settings, as `torch.jit.trace` records it.
struct TunedConvolution : Convolution {
  static constexpr auto name = "_convolution";

  bool benchmark = false;
  bool deterministic = false;
  bool cudnn_enabled = true;
  bool allow_tf32 = true;
  static constexpr auto attributes = fields(
      Field{"stride", &Convolution::stride}, Field{"padding", &Convolution::padding},
      Field{"dilation", &Convolution::dilation}, Field{"transposed", &Convolution::transposed},
      Field{"output_padding", &Convolution::output_padding}, Field{"groups", &Convolution::groups},
      Field{"benchmark", &TunedConvolution::benchmark}, Field{"deterministic", &TunedConvolution::deterministic},
      Field{"cudnn_enabled", &TunedConvolution::cudnn_enabled}, Field{"allow_tf32", &TunedConvolution::allow_tf32});
};

/// The gradients of `convolution` for input, weight and bias. Each of the first two costs as much as forward.
struct ConvolutionBackward : Contraction {
  static constexpr auto name = "convolution_backward";
  static constexpr auto operands = "grad_output input weight";

  std::optional<Dims> bias_sizes{};
  Dims stride = {1};
  Dims padding = {0};
  Dims dilation = {1};
  bool transposed = false;
  Dims output_padding = {0};
  Int groups = 1;
  OutputMask output_mask = {true, true, true};
  static constexpr auto attributes =
      fields(Field{"bias_sizes", &ConvolutionBackward::bias_sizes}, Field{"stride", &ConvolutionBackward::stride},
             Field{"padding", &ConvolutionBackward::padding}, Field{"dilation", &ConvolutionBackward::dilation},
             Field{"transposed", &ConvolutionBackward::transposed},
             Field{"output_padding", &ConvolutionBackward::output_padding},
             Field{"groups", &ConvolutionBackward::groups}, Field{"output_mask", &ConvolutionBackward::output_mask});

  [[nodiscard]] constexpr std::array<MetaTensor, 3> infer(const MetaTensor& grad_output, const MetaTensor& input,
                                                          const MetaTensor& weight) const {
    detail::require_sizes(grad_output, forward().infer(input, weight, {}).sizes, "the gradient");
    const auto gradient = [&](const MetaTensor& of) {
      return input.numel() == 0 ? empty_like(of) : forward().laid_out(input, weight, of.sizes);
    };
    return detail::masked(output_mask, {gradient(input), gradient(weight), weight.new_empty({grad_output.size(1)})});
  }

  [[nodiscard]] constexpr Count flops(const MetaTensor& /*grad_output*/, const MetaTensor& input,
                                      const MetaTensor& weight) const {
    const int products = int{detail::is_wanted(output_mask, 0)} + int{detail::is_wanted(output_mask, 1)};
    return forward().flops(input, weight, {}) * products;
  }

 private:
  [[nodiscard]] constexpr Convolution forward() const {
    return {{}, stride, padding, dilation, transposed, output_padding, groups};
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

// The functions of torch.nn.functional also take one sample without a batch dimension.
constexpr MetaTensor as_batch(const MetaTensor& input, Int rank) {
  require(input.dim() == rank + 1 || input.dim() == rank + 2, "input must have ", rank + 1, " or ", rank + 2,
          " dimensions, but is ", input);
  return input.dim() == rank + 1 ? ops::Unsqueeze{}.infer(input) : input;
}

constexpr MetaTensor convolved(const ops::Convolution& kernel, Int rank, const MetaTensor& input,
                               const MetaTensor& weight, const MetaTensor& bias) {
  const MetaTensor output = kernel.infer(as_batch(input, rank), weight, bias);
  return input.dim() == output.dim() ? output : ops::Squeeze{{}, Dims{0}}.infer(output);
}

}  // namespace metafx::detail

namespace metafx::ops {

/// `torch.nn.functional.conv1d` to `conv3d`.
template <Int Rank>
struct Conv : Contraction {
  static constexpr auto name = detail::with_rank("conv", Rank);
  static constexpr auto operands = "input weight bias?";

  Dims stride = {1};
  Dims padding = {0};
  Dims dilation = {1};
  Int groups = 1;
  static constexpr auto attributes = fields(Field{"stride", &Conv::stride}, Field{"padding", &Conv::padding},
                                            Field{"dilation", &Conv::dilation}, Field{"groups", &Conv::groups});

  /// The kernel that the call runs.
  [[nodiscard]] constexpr Convolution kernel() const { return {{}, stride, padding, dilation, false, {0}, groups}; }

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& weight,
                                           const MetaTensor& bias) const {
    return detail::convolved(kernel(), Rank, input, weight, bias);
  }
  [[nodiscard]] constexpr Count flops(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& bias) const {
    return kernel().flops(detail::as_batch(input, Rank), weight, bias);
  }
};

/// `torch.nn.functional.conv_transpose1d` to `conv_transpose3d`.
template <Int Rank>
struct ConvTranspose : Contraction {
  static constexpr auto name = detail::with_rank("conv_transpose", Rank);
  static constexpr auto overloads = Rank == 1 ? "default" : "input";
  static constexpr auto operands = "input weight bias?";

  Dims stride = {1};
  Dims padding = {0};
  Dims output_padding = {0};
  Int groups = 1;
  Dims dilation = {1};
  static constexpr auto attributes =
      fields(Field{"stride", &ConvTranspose::stride}, Field{"padding", &ConvTranspose::padding},
             Field{"output_padding", &ConvTranspose::output_padding}, Field{"groups", &ConvTranspose::groups},
             Field{"dilation", &ConvTranspose::dilation});

  /// The kernel that the call runs.
  [[nodiscard]] constexpr Convolution kernel() const {
    return {{}, stride, padding, dilation, true, output_padding, groups};
  }

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& weight,
                                           const MetaTensor& bias) const {
    return detail::convolved(kernel(), Rank, input, weight, bias);
  }
  [[nodiscard]] constexpr Count flops(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& bias) const {
    return kernel().flops(detail::as_batch(input, Rank), weight, bias);
  }
};

/// `conv1d` to `conv3d` with the padding `"same"` or `"valid"`.
template <Int Rank>
struct PaddedConv : Contraction {
  static constexpr auto name = detail::with_rank("conv", Rank);
  static constexpr auto overloads = "padding";
  static constexpr auto operands = "input weight bias?";

  Dims stride = {1};
  FixedString padding = "valid";
  Dims dilation = {1};
  Int groups = 1;
  static constexpr auto attributes =
      fields(Field{"stride", &PaddedConv::stride}, Field{"padding", &PaddedConv::padding},
             Field{"dilation", &PaddedConv::dilation}, Field{"groups", &PaddedConv::groups});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& weight,
                                           const MetaTensor& bias) const {
    const MetaTensor batch = detail::as_batch(input, Rank);
    require(padding == "valid" || padding == "same", R"(padding must be "valid" or "same", not )", padding);
    detail::require_rank(weight, Rank + 2, "weight");
    // The kernel pads both sides alike, so an odd element is added to a copy of the input first.
    Dims both_sides = Dims::filled(Rank, 0);
    Dims one_side = Dims::filled(2 * Rank, 0);
    for (Int i = 0; padding == "same" && i < Rank; ++i) {
      require(detail::per_dimension(stride, Rank, "stride")[i] == 1, "the padding \"same\" needs a stride of 1");
      const Int total =
          detail::checked_mul(detail::per_dimension(dilation, Rank, "dilation")[i], weight.size(i + 2) - 1);
      both_sides[i] = total / 2;
      one_side[(2 * (Rank - i)) - 1] = total % 2;
    }
    const MetaTensor padded = one_side.contains(1) ? ConstantPadNd{{}, one_side}.infer(batch) : batch;
    const MetaTensor output =
        Convolution{{}, stride, both_sides, dilation, false, {0}, groups}.infer(padded, weight, bias);
    return input.dim() == output.dim() ? output : Squeeze{{}, Dims{0}}.infer(output);
  }
  [[nodiscard]] constexpr Count flops(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& bias) const {
    return Count(2) * infer(input, weight, bias).numel() * numel(weight.sizes.last(Rank + 1));
  }
};

using Conv1d = Conv<1>;                    ///< `torch.nn.functional.conv1d`.
using Conv2d = Conv<2>;                    ///< `torch.nn.functional.conv2d`.
using Conv3d = Conv<3>;                    ///< `torch.nn.functional.conv3d`.
using ConvTranspose1d = ConvTranspose<1>;  ///< `torch.nn.functional.conv_transpose1d`.
using ConvTranspose2d = ConvTranspose<2>;  ///< `torch.nn.functional.conv_transpose2d`.
using ConvTranspose3d = ConvTranspose<3>;  ///< `torch.nn.functional.conv_transpose3d`.

}  // namespace metafx::ops

namespace metafx::detail {

using ConvolutionOps = OpSet<ops::Convolution, ops::TunedConvolution, ops::ConvolutionBackward, ops::Conv1d,
                             ops::Conv2d, ops::Conv3d, ops::ConvTranspose1d, ops::ConvTranspose2d, ops::ConvTranspose3d,
                             ops::PaddedConv<1>, ops::PaddedConv<2>, ops::PaddedConv<3>>;

}  // namespace metafx::detail
