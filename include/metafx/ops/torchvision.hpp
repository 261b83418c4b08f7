#pragma once

// torchvision's operators. Their rules need no torchvision.

#include <array>
#include <metafx/ops/checks.hpp>
#include <metafx/ops/convolution.hpp>
#include <optional>

namespace metafx::ops {

/// What the kernels that pool regions of images have in common. The last four sizes are those of the images, for
/// backward.
struct RoiKernel {
  static constexpr Work work = Work::Reduction;

  double spatial_scale = 1;
  Int pooled_height = 1;
  Int pooled_width = 1;
  std::optional<Int> sampling_ratio{};
  std::optional<bool> aligned{};
  std::optional<Int> batch_size{};
  std::optional<Int> channels{};
  std::optional<Int> height{};
  std::optional<Int> width{};
  static constexpr auto attributes = fields(
      Field{"spatial_scale", &RoiKernel::spatial_scale}, Field{"pooled_height", &RoiKernel::pooled_height},
      Field{"pooled_width", &RoiKernel::pooled_width}, Field{"sampling_ratio", &RoiKernel::sampling_ratio},
      Field{"aligned", &RoiKernel::aligned}, Field{"batch_size", &RoiKernel::batch_size},
      Field{"channels", &RoiKernel::channels}, Field{"height", &RoiKernel::height}, Field{"width", &RoiKernel::width});

 protected:
  // In position-sensitive pooling, each cell of a region has channels of its own.
  [[nodiscard]] constexpr MetaTensor pooled(const MetaTensor& input, const MetaTensor& rois,
                                            bool is_position_sensitive) const {
    detail::require_rank(input, 4, "input");
    require(rois.dim() == 2 && rois.size(1) == 5, "the boxes must have sizes [K, 5], but are ", rois);
    const Int cells = is_position_sensitive ? detail::checked_mul(pooled_height, pooled_width) : 1;
    require(cells > 0 && input.size(1) % cells == 0, "the channels of ", input, " do not divide among ", cells,
            " cells");
    return input.new_empty({rois.size(0), input.size(1) / cells, pooled_height, pooled_width});
  }
};

/// `torchvision.ops.roi_align`.
struct RoiAlign : RoiKernel {
  static constexpr auto name = "torchvision::roi_align";
  static constexpr auto operands = "input rois";
  static constexpr GradientFlow gradient_flow{.operands = 1};

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& rois) const {
    return pooled(input, rois, false);
  }
};

/// `torchvision.ops.roi_pool`: the maxima, and where each was.
struct RoiPool : RoiAlign {
  static constexpr auto name = "torchvision::roi_pool";

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& input, const MetaTensor& rois) const {
    const MetaTensor output = pooled(input, rois, false);
    return {output, empty_like(output, DType::Int32)};
  }
};

/// `torchvision.ops.ps_roi_align` or, unless `Aligns`, `ps_roi_pool`: the cells, and the channel of each.
template <bool Aligns>
struct PositionSensitiveRoi : RoiAlign {
  static constexpr auto name = Aligns ? "torchvision::ps_roi_align" : "torchvision::ps_roi_pool";

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& input, const MetaTensor& rois) const {
    const MetaTensor output = pooled(input, rois, true);
    return {output, empty_like(output, DType::Int32)};
  }
};

/// The gradient for the images of `Forward`, one of the ops above.
template <class Forward>
struct RoiBackward : RoiKernel {
  static constexpr auto name = FixedString("torchvision::_") + detail::after_last(Forward::name, "::") + "_backward";
  static constexpr auto operands = "grad rois argmax|channel_mapping?";

  /// The first operand is the gradient of the regions.
  [[nodiscard]] constexpr MetaTensor infer(MetaTensors all) const {
    return all[0].new_empty({batch_size.value_or(0), channels.value_or(0), height.value_or(0), width.value_or(0)});
  }
};

/// `torchvision.ops.nms`. At most, it keeps every box.
struct Nms {
  static constexpr auto name = "torchvision::nms";
  static constexpr auto operands = "dets scores";
  static constexpr Work work = Work::Reduction;

  double iou_threshold = 0;
  static constexpr auto attributes = fields(Field{"iou_threshold", &Nms::iou_threshold});

  static constexpr MetaTensor infer(const MetaTensor& dets, const MetaTensor& scores) {
    detail::require_rank(dets, 2, "the boxes");
    detail::require_sizes(scores, {dets.size(0)}, "the scores");
    return dets.new_empty(scores.sizes, DType::Int64);
  }
  static constexpr bool is_upper_bound(const MetaTensor& dets, const MetaTensor& /*scores*/) {
    return dets.size(0) > 1;
  }
};

/// `torchvision.ops.deform_conv2d`. It has the FLOPs of a plain convolution.
struct DeformConv2d : Contraction {
  static constexpr auto name = "torchvision::deform_conv2d";
  static constexpr auto operands = "input weight offset mask bias";

  Int stride_h = 1;
  Int stride_w = 1;
  Int pad_h = 0;
  Int pad_w = 0;
  Int dilation_h = 1;
  Int dilation_w = 1;
  Int groups = 1;
  Int offset_groups = 1;
  bool use_mask = false;
  static constexpr auto attributes =
      fields(Field{"stride_h", &DeformConv2d::stride_h}, Field{"stride_w", &DeformConv2d::stride_w},
             Field{"pad_h", &DeformConv2d::pad_h}, Field{"pad_w", &DeformConv2d::pad_w},
             Field{"dilation_h", &DeformConv2d::dilation_h}, Field{"dilation_w", &DeformConv2d::dilation_w},
             Field{"groups", &DeformConv2d::groups}, Field{"offset_groups", &DeformConv2d::offset_groups},
             Field{"use_mask", &DeformConv2d::use_mask});

  /// The first two operands are the input and the weight. Under autocast their dtypes may differ.
  [[nodiscard]] constexpr MetaTensor infer(MetaTensors all) const {
    return all[0].new_empty(plain().infer(all[0], cast(all[1], all[0].dtype), {}).sizes);
  }
  [[nodiscard]] constexpr Count flops(MetaTensors all) const { return plain().flops(all[0], all[1], {}); }

 private:
  [[nodiscard]] constexpr Convolution plain() const {
    return {{}, {stride_h, stride_w}, {pad_h, pad_w}, {dilation_h, dilation_w}, false, {0}, groups};
  }
};

/// The gradients of `DeformConv2d` for all its operands, wanted or not.
struct DeformConv2dBackward : DeformConv2d {
  static constexpr auto name = "torchvision::_deform_conv2d_backward";
  static constexpr auto operands = "grad input weight offset mask bias";

  /// The operands of forward follow the gradient.
  static constexpr std::array<MetaTensor, 5> infer(MetaTensors all) {
    const auto gradient = [&](std::size_t position) { return all[position].new_empty(all[position].sizes); };
    return {gradient(1), gradient(2), gradient(3), gradient(4), gradient(5)};
  }
  [[nodiscard]] constexpr Count flops(MetaTensors all) const { return DeformConv2d::flops(all.subspan(1)) * 2; }
};

}  // namespace metafx::ops

namespace metafx::detail {

using TorchvisionOps =
    OpSet<ops::RoiAlign, ops::RoiPool, ops::PositionSensitiveRoi<true>, ops::PositionSensitiveRoi<false>,
          ops::RoiBackward<ops::RoiAlign>, ops::RoiBackward<ops::RoiPool>,
          ops::RoiBackward<ops::PositionSensitiveRoi<true>>, ops::RoiBackward<ops::PositionSensitiveRoi<false>>,
          ops::Nms, ops::DeformConv2d, ops::DeformConv2dBackward>;

}  // namespace metafx::detail
