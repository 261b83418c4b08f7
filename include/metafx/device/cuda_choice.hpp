#pragma once

// Which kernel CUDA PyTorch picks for a call, with its default settings. The conditions are those of sdp_utils.cpp and
// Normalization.cpp.

#include <algorithm>
#include <array>
#include <cstdint>
#include <metafx/op/any_op.hpp>
#include <metafx/ops/attention.hpp>

namespace metafx::detail {

enum class AttentionKernel : std::uint8_t { Flash, Efficient, Math, Cudnn };

struct AttentionCall {
  ops::ScaledDotProductAttention settings;
  MetaTensor query;
  MetaTensor key;
  MetaTensor value;
  MetaTensor mask;
};

constexpr bool suits_fused_attention(const AttentionCall& call) {
  return std::ranges::all_of(std::array{&call.query, &call.key, &call.value}, [&](const MetaTensor* tensor) {
    return tensor->dim() == 4 && tensor->dtype == call.query.dtype && tensor->size(0) == call.query.size(0) &&
           tensor->size(2) > 0 && tensor->size(3) > 0;
  });
}

constexpr bool has_dense_rows(const AttentionCall& call) {
  return call.query.stride(-1) == 1 && call.key.stride(-1) == 1 && call.value.stride(-1) == 1;
}

// Groups of one head count too.
constexpr bool has_grouped_heads(const AttentionCall& call) {
  return std::ranges::all_of(std::array{call.key.size(1), call.value.size(1)}, [&](Int heads) {
    return heads == call.query.size(1) || (call.settings.enable_gqa && heads > 0 && call.query.size(1) % heads == 0);
  });
}

constexpr bool has_dense_mask(const AttentionCall& call) {
  return !call.mask.defined() || (call.mask.dim() > 0 && call.mask.stride(-1) == 1);
}

// Hopper, and Blackwell's data-centre GPUs.
constexpr bool prefers_cudnn_attention(int capability) { return capability / 10 == 9 || capability / 10 == 10; }

// With the cuDNN that each release's default wheel has.
constexpr bool suits_cudnn_attention(const AttentionCall& call, int capability) {
  const auto& [settings, query, key, value, mask] = call;
  const Int head = query.size(3);
  const bool is_16_bit = query.dtype == DType::Float16 || query.dtype == DType::BFloat16;
  const bool is_known_large_head =
      (head == 192 && value.size(3) == 128) || (head == 256 && value.size(3) == 256 && !libtorch_is_before(2, 14));
  const bool heads_fit =
      head % 8 == 0 && value.size(3) % 8 == 0 && key.size(3) == head &&
      (std::max(head, value.size(3)) <= 128 || (is_known_large_head && prefers_cudnn_attention(capability)));
  const double sixteenths = settings.dropout_p * 16;
  const bool dropout_fits =
      settings.dropout_p == 0 ||
      (query.size(2) > 1 && (libtorch_is_before(2, 12) || sixteenths == static_cast<double>(floor_to_int(sixteenths))));
  const bool mask_fits = !mask.defined() || (!mask.requires_grad && (mask.dim() == 2 || mask.dim() == 4));
  return capability >= 80 && is_16_bit && heads_fit && has_grouped_heads(call) && dropout_fits && mask_fits &&
         key.size(2) > 1 && std::max(query.size(0), query.size(1)) <= 65'535 && has_dense_rows(call) &&
         has_dense_mask(call);
}

constexpr bool suits_flash_attention(const AttentionCall& call, int capability) {
  const auto& [settings, query, key, value, mask] = call;
  const Int head = query.size(3);
  const bool is_16_bit = query.dtype == DType::Float16 || query.dtype == DType::BFloat16;
  const bool heads_fit = key.size(1) == value.size(1) && has_grouped_heads(call);
  // The cards with less shared memory cannot train the largest heads.
  const bool is_small_card = (capability >= 86 && capability <= 89) || capability >= 120;
  const bool trains = query.requires_grad || key.requires_grad || value.requires_grad;
  if (is_small_card && trains && head > 192 && (head <= 224 || settings.dropout_p > 0)) return false;
  return capability >= 80 && is_16_bit && !mask.defined() && heads_fit && head <= 256 && key.size(3) == head &&
         value.size(3) == head && (!settings.is_causal || query.size(2) == key.size(2)) &&
         (head == 1 || has_dense_rows(call));
}

constexpr bool suits_efficient_attention(const AttentionCall& call, int capability) {
  const auto& [settings, query, key, value, mask] = call;
  const bool is_16_bit = query.dtype == DType::Float16 || (query.dtype == DType::BFloat16 && capability >= 80);
  if (!is_16_bit && query.dtype != DType::Float32) return false;
  const Int on_tensor_cores = 16 / itemsize(query.dtype);
  const Int alignment = capability >= 80 || (capability >= 70 && is_16_bit) ? on_tensor_cores : 1;
  const bool heads_fit = key.size(1) == value.size(1) &&
                         (libtorch_is_before(2, 14) ? query.size(1) == key.size(1) : has_grouped_heads(call));
  return heads_fit && query.size(3) == key.size(3) && query.size(3) % alignment == 0 &&
         value.size(3) % alignment == 0 && has_dense_rows(call) && has_dense_mask(call);
}

// The kernels that the program allows, in the order in which they are tried.
using AttentionOrder = InlineVector<AttentionKernel, 4>;

constexpr AttentionOrder usual_attention_order(int capability) {
  using enum AttentionKernel;
  if (prefers_cudnn_attention(capability)) return {Cudnn, Flash, Efficient, Math};
  return {Flash, Efficient, Math, Cudnn};
}

constexpr AttentionKernel attention_kernel(const AttentionCall& call, int capability, const AttentionOrder& order) {
  for (const AttentionKernel kernel : order) {
    if (kernel == AttentionKernel::Math) return kernel;
    if (!suits_fused_attention(call)) continue;
    if (kernel == AttentionKernel::Flash && suits_flash_attention(call, capability)) return kernel;
    if (kernel == AttentionKernel::Efficient && suits_efficient_attention(call, capability)) return kernel;
    if (kernel == AttentionKernel::Cudnn && suits_cudnn_attention(call, capability)) return kernel;
  }
  fail("none of the attention kernels that the program allows takes query ", call.query, " and key ", call.key,
       call.mask.defined() ? " with a mask" : "", " on this GPU: allow SDPBackend.MATH too");
}

// `state` is the weight, the bias and the two running statistics.
constexpr bool suits_cudnn_batch_norm(const MetaTensor& input, const std::array<MetaTensor, 4>& state, bool training) {
  const auto& [weight, bias, mean, variance] = state;
  const DType wanted = input.dtype == DType::Float16 ? DType::Float32 : input.dtype;
  const bool has_statistics = mean.defined() == variance.defined() && (mean.defined() || training);
  return input.dtype != DType::BFloat16 && weight.dtype == wanted && bias.defined() && has_statistics &&
         input.dim() >= 3 && input.size(0) <= (training ? 880'801 : 65'535) && input.numel() > 0 &&
         input.numel() < INT32_MAX;
}

// From CublasHandlePool.cpp.
constexpr Int cublas_workspace_bytes(int capability) {
  return capability >= 90 ? Int{32} << 20U : (Int{8} << 20U) + (Int{128} << 10U);
}

}  // namespace metafx::detail
