#pragma once

// Ops that cut an image into patches, put it together again, or sample it at given points.

#include <array>
#include <metafx/ops/pooling.hpp>

namespace metafx {
namespace detail {

// How many patches an image of sizes `image` has.
constexpr Int patch_count(const Dims& image, const Window& window) {
  const auto& [kernel, stride, padding, dilation, ceil_mode] = window;
  for (const Dims* pair : {&image, &kernel, &stride, &padding, &dilation})
    require(pair->size() == 2, *pair, " must have 2 values");
  Int count = 1;
  for (Int i = 0; i < 2; ++i) {
    require(kernel[i] > 0 && stride[i] > 0 && dilation[i] > 0 && padding[i] >= 0,
            "kernel_size, stride and dilation must be positive, and padding not negative");
    const Int room =
        checked_sub(checked_add(image[i], checked_mul(2, padding[i])), checked_mul(dilation[i], kernel[i] - 1));
    require(room > 0, "an image of sizes ", image, " is too small for patches of ", kernel);
    count = checked_mul(count, ((room - 1) / stride[i]) + 1);
  }
  return count;
}

}  // namespace detail

namespace ops {

/// `torch.nn.functional.unfold`.
struct Im2col {
  static constexpr auto name = "im2col";
  static constexpr auto operands = "self";
  static constexpr Work work = Work::Copy;

  Dims kernel_size{};
  Dims dilation = {1, 1};
  Dims padding = {0, 0};
  Dims stride = {1, 1};
  static constexpr auto attributes =
      fields(Field{"kernel_size", &Im2col::kernel_size}, Field{"dilation", &Im2col::dilation},
             Field{"padding", &Im2col::padding}, Field{"stride", &Im2col::stride});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    require((self.dim() == 3 || self.dim() == 4) && !self.sizes.last(3).contains(0), "needs images, not ", self);
    const Int patches = detail::patch_count(self.sizes.last(2), {kernel_size, stride, padding, dilation});
    const Dims columns{detail::checked_mul(self.size(-3), numel(kernel_size)), patches};
    return detail::resized_from(self, self.new_empty(self.sizes.first(self.dim() - 3) + columns));
  }
};

/// `torch.nn.functional.fold`.
struct Col2im : Reduction {
  static constexpr auto name = "col2im";

  Dims output_size{};
  Dims kernel_size{};
  Dims dilation = {1, 1};
  Dims padding = {0, 0};
  Dims stride = {1, 1};
  static constexpr auto attributes = fields(
      Field{"output_size", &Col2im::output_size}, Field{"kernel_size", &Col2im::kernel_size},
      Field{"dilation", &Col2im::dilation}, Field{"padding", &Col2im::padding}, Field{"stride", &Col2im::stride});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Int patches = detail::patch_count(output_size, {kernel_size, stride, padding, dilation});
    const Int area = numel(kernel_size);
    require((self.dim() == 2 || self.dim() == 3) && self.size(-1) == patches && self.size(-2) % area == 0, self,
            " does not hold ", patches, " patches of ", kernel_size);
    const MetaTensor image =
        self.new_empty(self.sizes.first(self.dim() - 2) + Dims{self.size(-2) / area} + output_size);
    return detail::libtorch_is_before(2, 16) ? detail::resized_from(self, image) : image;
  }
};

/// The kernel of `torch.nn.functional.grid_sample` for images and volumes.
template <Int Rank>
struct GridSampler {
  static constexpr auto name = detail::with_rank("grid_sampler_", Rank);
  static constexpr auto operands = "input grid";
  static constexpr Work work = Work::Pointwise;

  Int interpolation_mode = 0;
  Int padding_mode = 0;
  bool align_corners = false;
  static constexpr auto attributes =
      fields(Field{"interpolation_mode", &GridSampler::interpolation_mode},
             Field{"padding_mode", &GridSampler::padding_mode}, Field{"align_corners", &GridSampler::align_corners});

  static constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& grid) {
    detail::require_floating(input);
    detail::require_same_dtype(input, grid);
    detail::require_rank(input, Rank + 2, "input");
    require(!input.sizes.last(Rank).contains(0), "cannot sample the empty images ", input);
    require(grid.dim() == Rank + 2 && grid.size(0) == input.size(0) && grid.size(-1) == Rank, grid, " is no grid for ",
            input);
    return input.new_empty(input.sizes.first(2) + grid.sizes.first(Rank + 1).last(Rank));
  }
};

/// The gradients of `GridSampler` for the input and, always, the grid.
template <Int Rank>
struct GridSamplerBackward {
  static constexpr auto name = detail::with_rank("grid_sampler_", Rank, "_backward");
  static constexpr auto operands = "grad_output input grid";
  static constexpr Work work = Work::Reduction;

  Int interpolation_mode = 0;
  Int padding_mode = 0;
  bool align_corners = false;
  OutputMask output_mask = {true, true};
  static constexpr auto attributes = fields(Field{"interpolation_mode", &GridSamplerBackward::interpolation_mode},
                                            Field{"padding_mode", &GridSamplerBackward::padding_mode},
                                            Field{"align_corners", &GridSamplerBackward::align_corners},
                                            Field{"output_mask", &GridSamplerBackward::output_mask});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& grad_output, const MetaTensor& input,
                                                          const MetaTensor& grid) const {
    detail::require_sizes(grad_output, GridSampler<Rank>::infer(input, grid).sizes, "the gradient");
    return {detail::is_wanted(output_mask, 0) ? input.new_empty(input.sizes) : MetaTensor{},
            grid.new_empty(grid.sizes)};
  }
};

}  // namespace ops

namespace detail {

using PatchOps = OpSet<ops::Im2col, ops::Col2im, ops::GridSampler<2>, ops::GridSampler<3>, ops::GridSamplerBackward<2>,
                       ops::GridSamplerBackward<3>>;

}  // namespace detail
}  // namespace metafx
