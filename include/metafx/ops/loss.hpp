#pragma once

#include <algorithm>
#include <array>
#include <iterator>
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
    if (reduction == detail::no_reduction) return errors;
    const MetaTensor loss = errors.new_empty({});
    return detail::libtorch_is_before(2, 16) ? detail::resized_from(errors, loss) : loss;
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

/// The settings of the losses below. Each has some of them.
struct LossKernel : Reduction {
  Int reduction = detail::mean_reduction;
  std::optional<double> beta{};
  std::optional<double> delta{};
  std::optional<Scalar> p{};
  std::optional<Scalar> margin{};
  static constexpr auto attributes =
      fields(Field{"reduction", &LossKernel::reduction}, Field{"beta", &LossKernel::beta},
             Field{"delta", &LossKernel::delta}, Field{"p", &LossKernel::p}, Field{"margin", &LossKernel::margin});

 protected:
  [[nodiscard]] constexpr MetaTensor reduce(const MetaTensor& errors) const {
    detail::require_floating(errors);
    return reduction == detail::no_reduction ? errors : errors.new_empty({});
  }
};

/// `torch.nn.functional.smooth_l1_loss`.
struct SmoothL1Loss : LossKernel {
  static constexpr auto name = "smooth_l1_loss";
  static constexpr auto operands = MseLoss::operands;

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& target) const {
    return MseLoss{{}, reduction}.infer(self, target);
  }
};

/// `torch.nn.functional.huber_loss`.
struct HuberLoss : LossKernel {
  static constexpr auto name = "huber_loss";
  static constexpr auto operands = MseLoss::operands;

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& target) const {
    const MetaTensor errors = elementwise(self.dtype, self, target);
    return reduce(errors.sizes == self.sizes ? empty_like(self) : errors);
  }
};

/// The gradient of `huber_loss` or, if `Smooth`, of `smooth_l1_loss`.
template <bool Smooth>
struct HuberLossBackward : LossKernel {
  static constexpr auto name = Smooth ? "smooth_l1_loss_backward" : "huber_loss_backward";
  static constexpr auto operands = MseLossBackward::operands;

  static constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self, const MetaTensor& target) {
    return MseLossBackward::infer(grad_output, self, target);
  }
};

/// `torch.nn.functional.binary_cross_entropy`.
struct BinaryCrossEntropy : LossKernel {
  static constexpr auto name = "binary_cross_entropy";
  static constexpr auto operands = "self target weight?";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& target,
                                           const MetaTensor& /*weight*/) const {
    detail::require_same_dtype(self, target);
    return detail::resized_from(self, reduce(empty_like(self)));
  }
};

/// The gradient of `binary_cross_entropy`.
struct BinaryCrossEntropyBackward : LossKernel {
  static constexpr auto name = "binary_cross_entropy_backward";
  static constexpr auto operands = "grad_output self target weight?";

  /// The second operand is the input.
  static constexpr MetaTensor infer(MetaTensors all) { return empty_like(all[1]); }
};

/// `torch.nn.functional.multi_margin_loss`.
struct MultiMarginLoss : LossKernel {
  static constexpr auto name = "multi_margin_loss";
  static constexpr auto operands = "self target weight?";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& target,
                                           const MetaTensor& /*weight*/) const {
    require(self.dim() <= 2 && target.dim() <= 1 && target.numel() == (self.dim() == 2 ? self.size(0) : 1),
            "the target ", target, " does not fit ", self);
    return reduce(self.new_empty(target.sizes));
  }
};

/// The kernel of `multilabel_margin_loss`: the loss, and which classes are targets.
struct MultilabelMarginLoss : LossKernel {
  static constexpr auto name = "multilabel_margin_loss_forward";
  static constexpr auto operands = "self target";

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self, const MetaTensor& target) const {
    require(self.dim() <= 2 && target.numel() == self.numel(), "the target ", target, " does not fit ", self);
    return {reduce(self.new_empty(self.sizes.first(Int{self.dim() == 2}))), self.new_empty(target.sizes)};
  }
};

/// The gradient of `multi_margin_loss` or, if `Multilabel`, of `multilabel_margin_loss`.
template <bool Multilabel>
struct MarginLossBackward : LossKernel {
  static constexpr auto name = Multilabel ? "multilabel_margin_loss_backward" : "multi_margin_loss_backward";
  static constexpr auto operands = "grad_output self target weight|is_target?";

  /// The second operand is the input.
  static constexpr MetaTensor infer(MetaTensors all) { return all[1].new_empty(all[1].sizes); }
};

/// The family of kernels of `ctc_loss`, for lengths that are plain numbers.
struct CtcKernel : Reduction {
  std::vector<Int> input_lengths{};
  std::vector<Int> target_lengths{};
  Int blank = 0;
  bool zero_infinity = false;
  static constexpr auto attributes =
      fields(Field{"input_lengths", &CtcKernel::input_lengths}, Field{"target_lengths", &CtcKernel::target_lengths},
             Field{"blank", &CtcKernel::blank}, Field{"zero_infinity", &CtcKernel::zero_infinity});
};

/// The loss of each sequence, and the table of its alignments.
struct CtcLoss : CtcKernel {
  static constexpr auto name = "_ctc_loss";
  static constexpr auto operands = "log_probs targets";
  static constexpr GradientFlow gradient_flow{1, 1};

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& log_probs,
                                                          const MetaTensor& /*targets*/) const {
    require(log_probs.dim() == 3 && log_probs.numel() > 0, "the scores must be by time, batch and class, and are ",
            log_probs);
    const Int batch = log_probs.size(1);
    require(std::ssize(input_lengths) == batch && std::ssize(target_lengths) == batch,
            "there must be a length for each of ", batch, " sequences");
    const Int labels = detail::checked_add(detail::checked_mul(2, std::ranges::max(target_lengths)), 1);
    return {log_probs.new_empty({batch}), log_probs.new_empty({batch, log_probs.size(0), labels})};
  }
};

/// The gradient of `ctc_loss`.
struct CtcLossBackward : CtcKernel {
  static constexpr auto name = "_ctc_loss_backward";
  static constexpr auto operands = "grad log_probs targets neg_log_likelihood log_alpha";

  /// The second operand is the input.
  static constexpr MetaTensor infer(MetaTensors all) { return all[1].new_empty(all[1].sizes); }
};

}  // namespace ops

namespace detail {

using LossOps =
    OpSet<ops::NllLossForward<false>, ops::NllLossForward<true>, ops::NllLossBackward<false>,
          ops::NllLossBackward<true>, ops::MseLoss, ops::MseLossBackward, ops::SmoothL1Loss, ops::HuberLoss,
          ops::HuberLossBackward<false>, ops::HuberLossBackward<true>, ops::BinaryCrossEntropy,
          ops::BinaryCrossEntropyBackward, ops::MultiMarginLoss, ops::MultilabelMarginLoss,
          ops::MarginLossBackward<false>, ops::MarginLossBackward<true>, ops::CtcLoss, ops::CtcLossBackward>;

}  // namespace detail
}  // namespace metafx
