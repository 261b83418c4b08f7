#pragma once

// The kernels that only CUDA has. Their rules follow PyTorch's source, as no CPU can run them.

#include <array>
#include <metafx/op/any_op.hpp>
#include <metafx/ops/attention.hpp>
#include <metafx/ops/normalization.hpp>
#include <optional>

namespace metafx {

namespace detail {

constexpr Count fused_attention_flops(const MetaTensor& query, const MetaTensor& key, const MetaTensor& value) {
  for (const MetaTensor* tensor : {&query, &key, &value}) require_rank(*tensor, 4, "each of query, key and value");
  return attention_flops(query.sizes.first(3), query, key, value);
}

// The kernel sees the length outside the heads, which decides the layout of a tensor that is not dense.
constexpr MetaTensor empty_like_by_length(const MetaTensor& tensor) {
  require_rank(tensor, 4, "each of query, key and value");
  const ops::Transpose swap{{}, 1, 2};
  return swap.infer(empty_like(swap.infer(tensor)));
}

}  // namespace detail

namespace ops {

/// Flash attention: the result, each row's log-sum-exp, two absent tensors, the state of its dropout in two, and a
/// mask.
struct FlashAttention : Contraction {
  static constexpr auto name = "_scaled_dot_product_flash_attention";
  static constexpr auto operands = "query key value";

  double dropout_p = 0;
  bool is_causal = false;
  bool return_debug_mask = false;
  std::optional<double> scale{};
  static constexpr auto attributes =
      fields(Field{"dropout_p", &FlashAttention::dropout_p}, Field{"is_causal", &FlashAttention::is_causal},
             Field{"return_debug_mask", &FlashAttention::return_debug_mask}, Field{"scale", &FlashAttention::scale});

  [[nodiscard]] constexpr Effects effects() const { return {.random = dropout_p > 0}; }

  [[nodiscard]] constexpr std::array<MetaTensor, 7> infer(const MetaTensor& query, const MetaTensor& key,
                                                          const MetaTensor& value) const {
    require(!return_debug_mask, "has no rule for its debug mask");
    require(query.size(-1) == key.size(-1) && key.sizes == value.sizes, "query ", query.sizes, ", key ", key.sizes,
            " and value ", value.sizes, " do not match");

    return {detail::empty_like_by_length(query),
            query.new_empty(query.sizes.first(3), DType::Float32),
            MetaTensor{},
            MetaTensor{},

            query.new_empty({2}, DType::UInt64),
            query.new_empty({}, DType::UInt64),
            query.new_empty({0})};
  }

  static constexpr Count flops(const MetaTensor& query, const MetaTensor& key, const MetaTensor& value) {
    return detail::fused_attention_flops(query, key, value);
  }
};

/// The gradients of `FlashAttention` for query, key and value.
struct FlashAttentionBackward : Contraction {
  static constexpr auto name = "_scaled_dot_product_flash_attention_backward";
  static constexpr auto operands =
      "grad_out query key value out logsumexp cum_seq_q? cum_seq_k? philox_seed philox_offset";

  Int max_q = 0;
  Int max_k = 0;
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale{};
  static constexpr auto attributes =
      fields(Field{"max_q", &FlashAttentionBackward::max_q}, Field{"max_k", &FlashAttentionBackward::max_k},
             Field{"dropout_p", &FlashAttentionBackward::dropout_p},
             Field{"is_causal", &FlashAttentionBackward::is_causal}, Field{"scale", &FlashAttentionBackward::scale});

  /// The operands from the second on are query, key and value.
  static constexpr std::array<MetaTensor, 3> infer(MetaTensors all) {
    detail::require_sizes(all[0], all[1].sizes, "the gradient");
    return {detail::empty_like_by_length(all[1]), detail::empty_like_by_length(all[2]),
            detail::empty_like_by_length(all[3])};
  }

  static constexpr Count flops(MetaTensors all) { return detail::fused_attention_flops(all[1], all[2], all[3]) * 2; }
};

/// Memory-efficient attention: the result, each row's log-sum-exp, and the state of its dropout.
struct EfficientAttention : Contraction {
  static constexpr auto name = "_scaled_dot_product_efficient_attention";
  static constexpr auto operands = "query key value attn_bias?";

  bool compute_log_sumexp = true;
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale{};
  static constexpr auto attributes =
      fields(Field{"compute_log_sumexp", &EfficientAttention::compute_log_sumexp},
             Field{"dropout_p", &EfficientAttention::dropout_p}, Field{"is_causal", &EfficientAttention::is_causal},
             Field{"scale", &EfficientAttention::scale});

  [[nodiscard]] constexpr Effects effects() const { return {.random = dropout_p > 0}; }

  [[nodiscard]] constexpr std::array<MetaTensor, 4> infer(const MetaTensor& query, const MetaTensor& key,
                                                          const MetaTensor& value, const MetaTensor& attn_bias) const {
    detail::require_rank(query, 4, "query");
    ScaledDotProductAttention grouped;
    grouped.enable_gqa = true;
    const Dims sizes = grouped.infer(query, key, value, attn_bias).sizes;
    const Int rows = compute_log_sumexp ? detail::ceil_div(query.size(2), 32) * 32 : 0;
    const MetaTensor state = query.new_empty({}, DType::Int64);
    return {detail::length_major(query, sizes, query.dtype),
            query.new_empty(query.sizes.first(2) + Dims{rows}, DType::Float32), state, state};
  }

  static constexpr Count flops(const MetaTensor& query, const MetaTensor& key, const MetaTensor& value,
                               const MetaTensor& /*attn_bias*/) {
    return detail::fused_attention_flops(query, key, value);
  }
};

/// The gradients of `EfficientAttention` for query, key, value and, if it is asked for, the bias.
struct EfficientAttentionBackward : Contraction {
  static constexpr auto name = "_scaled_dot_product_efficient_attention_backward";
  static constexpr auto operands = "grad_out_ query key value attn_bias? out logsumexp philox_seed philox_offset";

  double dropout_p = 0;
  detail::InlineVector<bool, 4> grad_input_mask = {true, true, true, false};
  bool is_causal = false;
  std::optional<double> scale{};
  static constexpr auto attributes = fields(Field{"dropout_p", &EfficientAttentionBackward::dropout_p},
                                            Field{"grad_input_mask", &EfficientAttentionBackward::grad_input_mask},
                                            Field{"is_causal", &EfficientAttentionBackward::is_causal},
                                            Field{"scale", &EfficientAttentionBackward::scale});

  /// The operands from the second on are query, key, value and the bias.
  [[nodiscard]] constexpr std::array<MetaTensor, 4> infer(MetaTensors all) const {
    require(grad_input_mask.size() == 4, "its mask needs 4 entries");
    const auto gradient = [](const MetaTensor& of) { return detail::length_major(of, of.sizes, of.dtype); };
    MetaTensor of_bias;
    if (const MetaTensor& bias = all[4]; bias.defined() && grad_input_mask[3]) {
      Dims padded = bias.sizes;
      padded.back() = detail::ceil_div(padded.back(), 16) * 16;
      of_bias = bias.new_empty(padded);
      of_bias.sizes = bias.sizes;
    }
    return {gradient(all[1]), gradient(all[2]), gradient(all[3]), of_bias};
  }

  static constexpr Count flops(MetaTensors all) { return detail::fused_attention_flops(all[1], all[2], all[3]) * 2; }
};

/// cuDNN's attention. Its results are as `FlashAttention`'s, and the first is laid out like the query.
struct CudnnAttention : Contraction {
  static constexpr auto name = "_scaled_dot_product_cudnn_attention";
  static constexpr auto operands = EfficientAttention::operands;
  bool compute_log_sumexp = true;
  double dropout_p = 0;
  bool is_causal = false;
  bool return_debug_mask = false;
  std::optional<double> scale{};
  static constexpr auto attributes =
      fields(Field{"compute_log_sumexp", &CudnnAttention::compute_log_sumexp},
             Field{"dropout_p", &CudnnAttention::dropout_p}, Field{"is_causal", &CudnnAttention::is_causal},
             Field{"return_debug_mask", &CudnnAttention::return_debug_mask}, Field{"scale", &CudnnAttention::scale});

  [[nodiscard]] constexpr Effects effects() const { return {.random = dropout_p > 0}; }

  static constexpr std::array<MetaTensor, 7> infer(const MetaTensor& query, const MetaTensor& key,
                                                   const MetaTensor& value, const MetaTensor& /*attn_bias*/) {
    detail::require_rank(query, 4, "query");
    require(query.size(-1) == key.size(-1), "query ", query.sizes, " and key ", key.sizes, " do not match");
    const Dims rows = query.sizes.first(3);
    const MetaTensor output = empty_like(query.as_strided(rows + Dims{value.size(-1)}, query.strides));
    const MetaTensor state = query.new_empty({}, DType::Int64);
    return {output,      query.new_empty(rows + Dims{1}, DType::Float32), MetaTensor{}, MetaTensor{}, state, state,
            MetaTensor{}};
  }

  static constexpr Count flops(const MetaTensor& query, const MetaTensor& key, const MetaTensor& value,
                               const MetaTensor& /*attn_bias*/) {
    return detail::fused_attention_flops(query, key, value);
  }
};

/// The gradients of `CudnnAttention` for query, key and value.
struct CudnnAttentionBackward : FlashAttentionBackward {
  static constexpr auto name = "_scaled_dot_product_cudnn_attention_backward";
  static constexpr auto operands =
      "grad_out query key value out logsumexp philox_seed philox_offset attn_bias? cum_seq_q? cum_seq_k?";

  /// The operands from the second on are query, key and value.
  static constexpr std::array<MetaTensor, 3> infer(MetaTensors all) {
    return {empty_like(all[1]), empty_like(all[2]), empty_like(all[3])};
  }
};

/// cuDNN's batch norm: the result, the batch's statistics, and a reserve that is taken to be empty.
struct CudnnBatchNorm : Normalization {
  static constexpr auto name = "cudnn_batch_norm";
  static constexpr auto operands = "input weight bias? running_mean? running_var?";

  bool training = false;
  double exponential_average_factor = 0.1;
  double epsilon = 1e-5;
  static constexpr auto attributes =
      fields(Field{"training", &CudnnBatchNorm::training},
             Field{"exponential_average_factor", &CudnnBatchNorm::exponential_average_factor},
             Field{"epsilon", &CudnnBatchNorm::epsilon});

  [[nodiscard]] constexpr Effects effects() const { return detail::batch_norm_effects(training); }

  [[nodiscard]] constexpr std::array<MetaTensor, 4> infer(const MetaTensor& input, const MetaTensor& weight,
                                                          const MetaTensor& bias, const MetaTensor& running_mean,
                                                          const MetaTensor& running_var) const {
    detail::require_per_channel(input, {&weight, &bias, &running_mean, &running_var});
    const MetaTensor statistic = weight.new_empty({training ? input.size(1) : 0});
    return {empty_like(input, input.suggest_memory_format()), statistic, statistic, input.new_empty({0}, DType::UInt8)};
  }
};

/// The gradients of `CudnnBatchNorm` for input, weight and bias.
struct CudnnBatchNormBackward : Normalization {
  static constexpr auto name = "cudnn_batch_norm_backward";
  static constexpr auto operands =
      "input grad_output weight running_mean? running_var? save_mean? save_var? reserveSpace";

  double epsilon = 1e-5;
  static constexpr auto attributes = fields(Field{"epsilon", &CudnnBatchNormBackward::epsilon});

  /// The first operands are the input, its gradient and the weight.
  static constexpr std::array<MetaTensor, 3> infer(MetaTensors all) {
    detail::require_sizes(all[1], all[0].sizes, "the gradient");
    return {empty_like(all[0], all[0].suggest_memory_format()), detail::gradient_for(all[2]),
            detail::gradient_for(all[2])};
  }
};

/// The fused RMS norm: the result, and each row's inverse root mean square.
struct FusedRmsNorm : Normalization {
  static constexpr auto name = "_fused_rms_norm";
  static constexpr auto operands = "input weight?";

  Dims normalized_shape{};
  std::optional<double> eps{};
  static constexpr auto attributes =
      fields(Field{"normalized_shape", &FusedRmsNorm::normalized_shape}, Field{"eps", &FusedRmsNorm::eps});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& input, const MetaTensor& weight) const {
    detail::require_floating(input);
    const Dims rows = detail::row_statistics_sizes(input, normalized_shape, weight, {});
    return {input.new_empty(input.sizes), input.new_empty(rows, detail::accumulation_dtype(input.dtype))};
  }
};

/// The gradients of `FusedRmsNorm` for input and weight.
struct FusedRmsNormBackward : Normalization {
  static constexpr auto name = "_fused_rms_norm_backward";
  static constexpr auto operands = "grad_out input rstd weight?";

  Dims normalized_shape{};
  OutputMask output_mask = {true, true};
  static constexpr auto attributes = fields(Field{"normalized_shape", &FusedRmsNormBackward::normalized_shape},
                                            Field{"output_mask", &FusedRmsNormBackward::output_mask});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& grad_out, const MetaTensor& input,
                                                          const MetaTensor& /*rstd*/, const MetaTensor& weight) const {
    detail::require_sizes(grad_out, input.sizes, "the gradient");
    require(output_mask.size() == 2, "its mask needs 2 entries");
    return {output_mask[0] ? input.new_empty(input.sizes) : MetaTensor{},
            output_mask[1] ? detail::gradient_for(weight) : MetaTensor{}};
  }
};

}  // namespace ops

namespace detail {

// These kernels also return the two lengths, as plain numbers before the result at this position.
inline constexpr std::ptrdiff_t position_of_lengths = 4;

constexpr bool returns_lengths(const AnyOp& op) { return op.is<ops::FlashAttention>() || op.is<ops::CudnnAttention>(); }

using CudaOps = OpSet<ops::FlashAttention, ops::FlashAttentionBackward, ops::EfficientAttention,
                      ops::EfficientAttentionBackward, ops::CudnnAttention, ops::CudnnAttentionBackward,
                      ops::CudnnBatchNorm, ops::CudnnBatchNormBackward, ops::FusedRmsNorm, ops::FusedRmsNormBackward>;

}  // namespace detail
}  // namespace metafx
