#pragma once

#include <array>
#include <metafx/ops/reduction.hpp>
#include <metafx/ops/view.hpp>
#include <optional>

namespace metafx {
namespace detail {

struct Window {
  Dims kernel_size;
  Dims stride;
  Dims padding;
  Dims dilation;
  bool ceil_mode = false;

  // How many places the window takes in each of the last `rank` dimensions.
  [[nodiscard]] constexpr Dims positions(const MetaTensor& self, Int rank) const {
    require(self.dim() > rank, "needs at least ", rank + 1, " dimensions, not ", self);
    const Dims kernel = per_dimension(kernel_size, rank, "kernel_size");
    const Dims strides = stride.empty() ? kernel : per_dimension(stride, rank, "stride");
    const Dims pads = per_dimension(padding, rank, "padding");
    const Dims dilations = per_dimension(dilation, rank, "dilation");
    Dims counts = self.sizes.last(rank);
    for (Int i = 0; i < rank; ++i) {
      require(kernel[i] > 0 && strides[i] > 0 && dilations[i] > 0, "kernel_size, stride and dilation must be positive");
      require(pads[i] >= 0 && pads[i] <= kernel[i] / 2, "padding ", padding, " must be at most half of ", kernel_size);
      const Int end = checked_add(counts[i], pads[i]);
      const Int room = checked_sub(checked_add(end, pads[i] - 1), checked_mul(dilations[i], kernel[i] - 1));
      Int steps = ceil_mode ? ceil_div(room, strides[i]) : floor_div(room, strides[i]);
      // The last window must start in the input, not in the padding after it.
      if (ceil_mode && checked_mul(steps, strides[i]) >= end) --steps;
      require(steps >= 0, self, " is too small for a window of ", kernel_size);
      counts[i] = steps + 1;
    }
    return counts;
  }
};

// The result of resampling the last dimensions of one image, or of a batch of them, to `image`.
constexpr MetaTensor resampled(const MetaTensor& self, const Dims& image, bool keeps_format = true) {
  const Int lead = self.dim() - image.size();
  require(lead == 1 || lead == 2, "needs ", image.size() + 1, " or ", image.size() + 2, " dimensions, not ", self);
  require(!self.sizes.last(image.size() + 1).contains(0), "only the batch of ", self, " may be empty");
  const MemoryFormat format = keeps_format && lead == 2 ? self.suggest_memory_format() : MemoryFormat::Contiguous;
  return self.new_empty(self.sizes.first(lead) + image, format);
}

// As `resampled`, where ATen pools sequences as images of height 1.
constexpr MetaTensor pooled(const MetaTensor& self, const Dims& image, bool keeps_format = true) {
  require_not_bool(self.dtype);
  if (image.size() > 1) return resampled(self, image, keeps_format);
  return ops::Squeeze{{}, Dims{-2}}.infer(resampled(ops::Unsqueeze{{}, -2}.infer(self), Dims{1} + image));
}

constexpr MetaTensor pooling_gradient(const MetaTensor& grad_output, const MetaTensor& self, Int rank,
                                      bool keeps_format = true) {
  require_same_dtype(self, grad_output);
  require_rank(grad_output, self.dim(), "the gradient");
  require(self.dim() > rank, "needs at least ", rank + 1, " dimensions, not ", self);
  return pooled(self, self.sizes.last(rank), keeps_format);
}

constexpr std::array<MetaTensor, 2> with_indices(const MetaTensor& values) {
  return {values, empty_like(values, DType::Int64)};
}

}  // namespace detail

namespace ops {

/// The family of ops that reduce windows of an image.
struct Pooling : Reduction {};

/// `torch.nn.functional.max_pool1d` to `max_pool3d`, which also return the indices if `WithIndices`.
template <Int Rank, bool WithIndices = false>
struct MaxPool : Pooling {
  static constexpr auto name = detail::with_rank("max_pool", Rank, WithIndices ? "_with_indices" : "");

  Dims kernel_size{};
  Dims stride{};
  Dims padding = {0};
  Dims dilation = {1};
  bool ceil_mode = false;
  static constexpr auto attributes =
      fields(Field{"kernel_size", &MaxPool::kernel_size}, Field{"stride", &MaxPool::stride},
             Field{"padding", &MaxPool::padding}, Field{"dilation", &MaxPool::dilation},
             Field{"ceil_mode", &MaxPool::ceil_mode});

  [[nodiscard]] constexpr auto infer(const MetaTensor& self) const {
    const MetaTensor values =
        detail::pooled(self, detail::Window{kernel_size, stride, padding, dilation, ceil_mode}.positions(self, Rank));
    if constexpr (WithIndices) {
      return detail::with_indices(values);
    } else {
      // Where no gradient is needed, sequences have a kernel of their own.
      return Rank == 1 && !self.requires_grad ? values.new_empty(values.sizes) : values;
    }
  }
};

/// The gradient of `MaxPool`.
template <Int Rank>
struct MaxPoolBackward : Pooling {
  static constexpr auto name = detail::with_rank("max_pool", Rank, "_with_indices_backward");
  static constexpr auto operands = "grad_output self indices";

  Dims kernel_size{};
  Dims stride{};
  Dims padding = {0};
  Dims dilation = {1};
  bool ceil_mode = false;
  static constexpr auto attributes =
      fields(Field{"kernel_size", &MaxPoolBackward::kernel_size}, Field{"stride", &MaxPoolBackward::stride},
             Field{"padding", &MaxPoolBackward::padding}, Field{"dilation", &MaxPoolBackward::dilation},
             Field{"ceil_mode", &MaxPoolBackward::ceil_mode});

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self,
                                    const MetaTensor& /*indices*/) {
    return detail::pooling_gradient(grad_output, self, Rank);
  }
};

/// `torch.nn.functional.avg_pool1d` to `avg_pool3d`.
template <Int Rank>
struct AvgPool : Pooling {
  static constexpr auto name = detail::with_rank("avg_pool", Rank);

  Dims kernel_size{};
  Dims stride{};
  Dims padding = {0};
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<Int> divisor_override{};
  static constexpr auto attributes = fields(
      Field{"kernel_size", &AvgPool::kernel_size}, Field{"stride", &AvgPool::stride},
      Field{"padding", &AvgPool::padding}, Field{"ceil_mode", &AvgPool::ceil_mode},
      Field{"count_include_pad", &AvgPool::count_include_pad}, Field{"divisor_override", &AvgPool::divisor_override});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    require(divisor_override != 0, "the divisor must not be zero");
    const Dims positions = detail::Window{kernel_size, stride, padding, {1}, ceil_mode}.positions(self, Rank);
    for (Int i = 0; Rank == 3 && i < Rank; ++i) {
      require(self.size(i - Rank) >= detail::per_dimension(kernel_size, Rank, "kernel_size")[i], self,
              " is too small for a window of ", kernel_size);
    }
    return detail::pooled(self, positions, Rank < 3);
  }
};

/// The gradient of `AvgPool`.
template <Int Rank>
struct AvgPoolBackward : Pooling {
  static constexpr auto name = detail::with_rank("avg_pool", Rank, "_backward");
  static constexpr auto operands = "grad_output self";

  Dims kernel_size{};
  Dims stride{};
  Dims padding = {0};
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<Int> divisor_override{};
  static constexpr auto attributes =
      fields(Field{"kernel_size", &AvgPoolBackward::kernel_size}, Field{"stride", &AvgPoolBackward::stride},
             Field{"padding", &AvgPoolBackward::padding}, Field{"ceil_mode", &AvgPoolBackward::ceil_mode},
             Field{"count_include_pad", &AvgPoolBackward::count_include_pad},
             Field{"divisor_override", &AvgPoolBackward::divisor_override});

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self) {
    return detail::pooling_gradient(grad_output, self, Rank, Rank < 3);
  }
};

/// The kernel of `AdaptiveAvgPool`.
template <Int Rank>
struct AdaptiveAvgPoolKernel : Pooling {
  static constexpr auto name = detail::with_rank("_adaptive_avg_pool", Rank);

  Dims output_size{};
  static constexpr auto attributes = fields(Field{"output_size", &AdaptiveAvgPoolKernel::output_size});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    detail::require_floating(self);
    return detail::pooled(self, detail::per_dimension(output_size, Rank, "output_size"), Rank < 3);
  }
};

/// `torch.nn.functional.adaptive_avg_pool1d` to `adaptive_avg_pool3d`.
template <Int Rank>
struct AdaptiveAvgPool : Pooling {
  static constexpr auto name = detail::with_rank("adaptive_avg_pool", Rank);

  Dims output_size{};
  static constexpr auto attributes = fields(Field{"output_size", &AdaptiveAvgPool::output_size});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    detail::require_floating(self);
    const Dims image = detail::per_dimension(output_size, Rank, "output_size");
    // Pooling to one position runs as a mean, which keeps every format and takes any number of leading dimensions.
    const bool is_mean = numel(image) == 1;
    if (is_mean && Rank > 1 && self.dim() > Rank + 2)
      return self.new_empty(self.sizes.first(self.dim() - Rank) + image);
    return detail::pooled(self, image, Rank < 3 || is_mean);
  }
};

/// The gradient of `AdaptiveAvgPoolKernel`.
template <Int Rank>
struct AdaptiveAvgPoolBackward : Pooling {
  static constexpr auto name = detail::with_rank("_adaptive_avg_pool", Rank, "_backward");
  static constexpr auto operands = "grad_output self";

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self) {
    return detail::pooling_gradient(grad_output, self, Rank, Rank < 3);
  }
};

/// `torch.nn.functional.adaptive_max_pool2d` and `adaptive_max_pool3d`: values and indices.
template <Int Rank>
struct AdaptiveMaxPool : Pooling {
  static constexpr auto name = detail::with_rank("adaptive_max_pool", Rank);

  Dims output_size{};
  static constexpr auto attributes = fields(Field{"output_size", &AdaptiveMaxPool::output_size});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) const {
    detail::require_floating(self);
    return detail::with_indices(
        detail::pooled(self, detail::per_dimension(output_size, Rank, "output_size"), Rank < 3));
  }
};

/// The gradient of `AdaptiveMaxPool`.
template <Int Rank>
struct AdaptiveMaxPoolBackward : Pooling {
  static constexpr auto name = detail::with_rank("adaptive_max_pool", Rank, "_backward");
  static constexpr auto operands = "grad_output self indices";

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self,
                                    const MetaTensor& /*indices*/) {
    return detail::pooling_gradient(grad_output, self, Rank, Rank < 3);
  }
};

using MaxPool2d = MaxPool<2>;                  ///< `torch.nn.functional.max_pool2d`.
using AvgPool2d = AvgPool<2>;                  ///< `torch.nn.functional.avg_pool2d`.
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;  ///< `torch.nn.functional.adaptive_avg_pool2d`.

}  // namespace ops

namespace detail {

template <Int Rank>
using PoolingCalls =
    OpSet<ops::MaxPool<Rank>, ops::MaxPool<Rank, true>, ops::AvgPool<Rank>, ops::AdaptiveAvgPool<Rank>>;

template <Int Rank>
using PoolingKernels =
    OpSet<ops::MaxPoolBackward<Rank>, ops::AvgPoolBackward<Rank>, ops::AdaptiveAvgPoolKernel<Rank>,
          ops::AdaptiveAvgPoolBackward<Rank>, ops::AdaptiveMaxPool<Rank>, ops::AdaptiveMaxPoolBackward<Rank>>;

using PoolingOps = Joined<PoolingCalls<1>, PoolingCalls<2>, PoolingCalls<3>, PoolingKernels<2>, PoolingKernels<3>>;

}  // namespace detail
}  // namespace metafx
