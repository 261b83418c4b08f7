#pragma once

#include <array>
#include <initializer_list>
#include <metafx/ops/reduction.hpp>

namespace metafx {
namespace detail {

// The dtype of a norm's statistics: that of its parameters, which may be float32 beside a 16-bit input.
constexpr DType statistics_dtype(const MetaTensor& input, std::initializer_list<const MetaTensor*> parameters) {
  require_floating(input);
  DType dtype = DType::Undefined;
  for (const MetaTensor* parameter : parameters) {
    if (!parameter->defined()) continue;
    if (dtype == DType::Undefined) dtype = parameter->dtype;
    require(parameter->dtype == dtype && (dtype == input.dtype || dtype == accumulation_dtype(input.dtype)),
            "cannot normalize ", input, " with the parameter ", *parameter);
  }
  return dtype == DType::Undefined ? input.dtype : dtype;
}

constexpr void require_per_channel(const MetaTensor& input, std::initializer_list<const MetaTensor*> parameters) {
  for (const MetaTensor* parameter : parameters) {
    require(!parameter->defined() || parameter->numel() == input.size(1), "input has ", input.size(1),
            " channels, but a parameter has sizes ", parameter->sizes);
  }
}

// The format in which a tensor is dense, where contiguous wins a tie.
constexpr std::optional<MemoryFormat> dense_format(const MetaTensor& tensor) {
  for (const auto format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d}) {
    if (tensor.is_contiguous(format)) return format;
  }
  return std::nullopt;
}

// In training, a batch norm updates its operands 3 and 4, the running statistics.
constexpr Effects batch_norm_effects(bool training) { return {.writes = training ? 0b11000U : 0U}; }

}  // namespace detail

namespace ops {

/// The family of ops that normalize a tensor by its statistics.
struct Normalization {
  static constexpr Work work = Work::Reduction;
};

/// The kernel of `batch_norm`: the result and, in training, the batch's mean and inverse standard deviation.
struct NativeBatchNorm : Normalization {
  static constexpr auto name = "native_batch_norm";
  static constexpr auto operands = "input weight? bias? running_mean? running_var?";

  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
  static constexpr auto attributes =
      fields(Field{"training", &NativeBatchNorm::training}, Field{"momentum", &NativeBatchNorm::momentum},
             Field{"eps", &NativeBatchNorm::eps});

  [[nodiscard]] constexpr Effects effects() const { return detail::batch_norm_effects(training); }

  [[nodiscard]] constexpr std::array<MetaTensor, 3> infer(const MetaTensor& input, const MetaTensor& weight,
                                                          const MetaTensor& bias, const MetaTensor& running_mean,
                                                          const MetaTensor& running_var) const {
    const auto parameters = {&weight, &bias, &running_mean, &running_var};
    detail::require_per_channel(input, parameters);
    require(training || (running_mean.defined() && running_var.defined()), "needs running statistics in evaluation");
    require(!training || input.numel() > 0, "cannot take the statistics of the empty tensor ", input);
    if (input.device == Device::CUDA) {
      const MetaTensor statistic = input.new_empty({input.size(1)}, detail::accumulation_dtype(input.dtype));
      return {empty_like(input), statistic, statistic};
    }
    const MetaTensor statistic =
        input.new_empty({training ? input.size(1) : 0}, detail::statistics_dtype(input, parameters));
    return {empty_like(input, detail::dense_format(input).value_or(input.suggest_memory_format())), statistic,
            statistic};
  }
};

/// The kernel of `batch_norm` in evaluation, as decomposed programs call it.
struct NativeBatchNormNoTraining : Normalization {
  static constexpr auto name = "_native_batch_norm_legit_no_training";
  static constexpr auto operands = "input weight? bias? running_mean running_var";

  double momentum = 0.1;
  double eps = 1e-5;
  static constexpr auto attributes =
      fields(Field{"momentum", &NativeBatchNormNoTraining::momentum}, Field{"eps", &NativeBatchNormNoTraining::eps});

  static constexpr std::array<MetaTensor, 3> infer(const MetaTensor& input, const MetaTensor& weight,
                                                   const MetaTensor& bias, const MetaTensor& running_mean,
                                                   const MetaTensor& running_var) {
    return NativeBatchNorm{}.infer(input, weight, bias, running_mean, running_var);
  }
};

/// `torch.batch_norm`.
struct BatchNorm : Normalization {
  static constexpr auto name = "batch_norm";
  static constexpr auto operands = "input weight? bias? running_mean? running_var?";

  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
  bool cudnn_enabled = true;
  static constexpr auto attributes =
      fields(Field{"training", &BatchNorm::training}, Field{"momentum", &BatchNorm::momentum},
             Field{"eps", &BatchNorm::eps}, Field{"cudnn_enabled", &BatchNorm::cudnn_enabled});

  [[nodiscard]] constexpr Effects effects() const { return detail::batch_norm_effects(training); }

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& bias,
                                           const MetaTensor& running_mean, const MetaTensor& running_var) const {
    if (input.numel() == 0) return empty_like(input);
    return NativeBatchNorm{{}, training}.infer(input, weight, bias, running_mean, running_var)[0];
  }
};

/// The gradients of `native_batch_norm` for input, weight and bias.
struct NativeBatchNormBackward : Normalization {
  static constexpr auto name = "native_batch_norm_backward";
  static constexpr auto operands = "grad_out input weight? running_mean? running_var? save_mean? save_invstd?";

  bool train = false;
  double eps = 1e-5;
  OutputMask output_mask = {true, true, true};
  static constexpr auto attributes =
      fields(Field{"train", &NativeBatchNormBackward::train}, Field{"eps", &NativeBatchNormBackward::eps},
             Field{"output_mask", &NativeBatchNormBackward::output_mask});

  [[nodiscard]] constexpr std::array<MetaTensor, 3> infer(const MetaTensor& grad_out, const MetaTensor& input,
                                                          const MetaTensor& weight, const MetaTensor& running_mean,
                                                          const MetaTensor& running_var, const MetaTensor& save_mean,
                                                          const MetaTensor& save_invstd) const {
    detail::require_sizes(grad_out, input.sizes, "the gradient");
    const DType dtype =
        input.device == Device::CUDA
            ? detail::statistics_dtype(input, {&weight})
            : detail::statistics_dtype(input, {&weight, &running_mean, &running_var, &save_mean, &save_invstd});
    MemoryFormat format = input.suggest_memory_format();
    if (detail::dense_format(grad_out) && grad_out.suggest_memory_format() == format)
      format = detail::dense_format(input).value_or(format);
    const MetaTensor per_channel = input.new_empty({input.size(1)}, dtype);
    return detail::masked(output_mask, {empty_like(input, format), per_channel, per_channel});
  }
};

/// `NativeBatchNorm` as decomposed programs call it, with or without running statistics.
struct NativeBatchNormLegit : NativeBatchNorm {
  static constexpr auto name = "_native_batch_norm_legit";
  static constexpr auto overloads = "no_stats default";
};

}  // namespace ops

namespace detail {

using BatchNormOps = OpSet<ops::NativeBatchNorm, ops::NativeBatchNormNoTraining, ops::NativeBatchNormLegit,
                           ops::BatchNorm, ops::NativeBatchNormBackward>;

}  // namespace detail
}  // namespace metafx
