#pragma once

#include <array>
#include <metafx/ops/reduction.hpp>

namespace metafx {
namespace detail {

// ATen numbers a loss's reduction: 0 for none, 1 for the mean, 2 for the sum.
inline constexpr Int no_reduction = 0;
inline constexpr Int mean_reduction = 1;

}  // namespace detail

namespace ops {

/// The kernel of `nll_loss`, for class scores in rows or, if `Image`, in images: the loss and the total weight.
template <bool Image>
struct NllLossForward : Reduction {
  static constexpr auto name = Image ? "nll_loss2d_forward" : "nll_loss_forward";
  static constexpr auto operands = "self target weight?";

  Int reduction = detail::mean_reduction;
  Int ignore_index = -100;
  static constexpr auto attributes =
      fields(Field{"reduction", &NllLossForward::reduction}, Field{"ignore_index", &NllLossForward::ignore_index});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self, const MetaTensor& target,
                                                          const MetaTensor& weight) const {
    detail::require_floating(self);
    require(Image ? self.dim() == 4 : self.dim() == 1 || self.dim() == 2, "cannot take class scores from ", self);
    require(target.dtype == DType::Int64 || target.dtype == DType::UInt8, "the target must be int64, not ", target);
    const Int class_dim = self.dim() == 1 ? 0 : 1;
    Dims positions = self.sizes;
    positions.erase(class_dim);
    if (self.dim() > 1 || target.sizes != Dims{1}) detail::require_sizes(target, positions, "the target");
    if (weight.defined()) detail::require_sizes(weight, {self.size(class_dim)}, "weight");
    detail::require_same_dtype(self, weight);
    return {self.new_empty(reduction == detail::no_reduction ? positions : Dims{}), self.new_empty({})};
  }
};

/// The gradient of `NllLossForward`.
template <bool Image>
struct NllLossBackward {
  static constexpr auto name = Image ? "nll_loss2d_backward" : "nll_loss_backward";
  static constexpr auto operands = "grad_output self target weight? total_weight";
  static constexpr Work work = Work::Pointwise;

  Int reduction = detail::mean_reduction;
  Int ignore_index = -100;
  static constexpr auto attributes =
      fields(Field{"reduction", &NllLossBackward::reduction}, Field{"ignore_index", &NllLossBackward::ignore_index});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self,
                                           const MetaTensor& target, const MetaTensor& weight,
                                           const MetaTensor& /*total_weight*/) const {
    const MetaTensor loss = NllLossForward<Image>{{}, reduction}.infer(self, target, weight)[0];
    require(grad_output.numel() == loss.numel(), "the gradient ", grad_output, " does not match the loss ", loss);
    require(!Image || empty_like(self).is_contiguous(), "needs contiguous scores");
    return self.new_empty(self.sizes);
  }
};

/// `torch.nn.functional.mse_loss`.
struct MseLoss : Reduction {
  static constexpr auto name = "mse_loss";
  static constexpr auto operands = "self target";

  Int reduction = detail::mean_reduction;
  static constexpr auto attributes = fields(Field{"reduction", &MseLoss::reduction});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& target) const {
    const MetaTensor errors = promoted(self, target);
    detail::require_floating(errors);
    return reduction == detail::no_reduction ? errors : detail::resized_from(errors, errors.new_empty({}));
  }
};

/// The gradient of `mse_loss`.
struct MseLossBackward {
  static constexpr auto name = "mse_loss_backward";
  static constexpr auto operands = "grad_output self target";
  static constexpr Work work = Work::Pointwise;

  Int reduction = detail::mean_reduction;
  static constexpr auto attributes = fields(Field{"reduction", &MseLossBackward::reduction});

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self, const MetaTensor& target) {
    const MetaTensor gradient = elementwise(self.dtype, self, target, grad_output);
    return gradient.sizes == self.sizes ? self.new_empty(self.sizes) : gradient;
  }
};

}  // namespace ops

namespace detail {

using LossOps = OpSet<ops::NllLossForward<false>, ops::NllLossForward<true>, ops::NllLossBackward<false>,
                      ops::NllLossBackward<true>, ops::MseLoss, ops::MseLossBackward>;

}  // namespace detail
}  // namespace metafx
