#pragma once

// A kernel without products takes the longer of moving its bytes and of the instructions for its elements.

#include <algorithm>
#include <cstdint>
#include <metafx/device/kernels/kernel_call.hpp>

namespace metafx::detail {

enum class Stream : std::uint8_t {
  Plain,
  Masked,    // one operand is a mask, which the kernel reads as it is
  Function,  // an exponential or the like
  Random,
  Softmax,
  SoftmaxBackward,
  RowNorm,
  RowNormBackward,
  ChannelNorm,
  ChannelNormBackward,
  Window,
  Scatter,
  Sort,
  Picking,  // a loss that touches one element of each row of its input
  Filling,  // fills its result, and then copies into a part of it
};

inline const KernelTable<Stream>& streams() {
  using enum Stream;
  static const KernelTable<Stream> table{
      {"where masked_fill native_dropout_backward", Masked},
      {"exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh atan atan2 erf erfc erfinv lgamma digamma "
       "sigmoid "
       "gelu gelu_backward silu silu_backward mish mish_backward elu softplus softplus_backward glu glu_backward "
       "log_sigmoid_forward logsumexp logaddexp binary_cross_entropy",
       Function},
      {"native_dropout bernoulli uniform normal exponential rand rand_like randn randn_like randint", Random},
      {"_softmax _log_softmax _safe_softmax", Softmax},
      {"_softmax_backward_data _log_softmax_backward_data", SoftmaxBackward},
      {"native_layer_norm _fused_rms_norm var std var_mean std_mean", RowNorm},
      {"native_layer_norm_backward _fused_rms_norm_backward", RowNormBackward},
      {"native_batch_norm _native_batch_norm_legit cudnn_batch_norm native_group_norm", ChannelNorm},
      {"native_batch_norm_backward cudnn_batch_norm_backward native_group_norm_backward", ChannelNormBackward},
      {"max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices "
       "max_pool3d_with_indices_backward avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward "
       "_adaptive_avg_pool2d _adaptive_avg_pool2d_backward adaptive_max_pool2d adaptive_max_pool2d_backward "
       "upsample_nearest2d upsample_nearest2d_backward upsample_bilinear2d upsample_bilinear2d_backward "
       "upsample_bicubic2d upsample_bicubic2d_backward upsample_trilinear3d upsample_trilinear3d_backward "
       "grid_sampler_2d grid_sampler_2d_backward im2col col2im unfold_backward",
       Window},
      {"index_put _index_put_impl index_add index_copy index_reduce scatter scatter_add scatter_reduce put "
       "embedding_dense_backward",
       Scatter},
      {"sort randperm _unique2 _unique unique_dim", Sort},
      {"nll_loss_forward nll_loss2d_forward nll_loss_backward nll_loss2d_backward", Picking},
      {"slice_backward select_backward constant_pad_nd", Filling}};
  return table;
}

class StreamingKernel {
 public:
  StreamingKernel(const KernelCall& call, const Cost& cost) : call_(&call), cost_(cost), kind_(streams()[call.op]) {}

  [[nodiscard]] double seconds() const {
    const AnyDevice& device = call_->device;
    return overlapped((bytes() + wasted_bytes()) / (device.bandwidth * device.kernels.stream_share),
                      elements() * cycles() / cycles_per_second(device));
  }

 private:
  static bool is_tensor(const MetaTensor& operand) { return operand.defined() && !operand.number; }

  [[nodiscard]] const MetaTensor& first() const { return call_->operands[0]; }
  [[nodiscard]] bool is_in_place() const { return (call_->op.effects().writes & 1U) != 0; }

  // The share of a second reading that misses the cache, when so many bytes are being worked on at once.
  [[nodiscard]] double missed(double bytes_in_flight) const {
    return std::clamp((bytes_in_flight / (0.375 * real(call_->device.cache_bytes))) - 1, 0.0, 1.0);
  }

  // On a GPU a row has a block of `threads`, and a processor runs 2,048 threads.
  [[nodiscard]] double missed_in_rows(double threads) const {
    if (first().dim() == 0) return 0;
    const double rows = real(call_->device.processors) * (call_->is_on_gpu() ? 2048 / threads : 1);
    return missed(std::min(stored_bytes(first()), rows * real(first().size(-1)) * real(itemsize(first().dtype))));
  }

  [[nodiscard]] double bytes() const {
    const double once = real(cost_.bytes_moved);
    if (call_->operands.empty()) return once;
    const double input = stored_bytes(first());
    switch (kind_) {
      case Stream::Softmax: return once + (2 * input * missed_in_rows(1024));
      case Stream::SoftmaxBackward: return once + (input * missed_in_rows(1024));
      case Stream::RowNorm: return once + (input * missed_in_rows(128));
      // A GPU has a second kernel, for the gradients of the weights.
      case Stream::RowNormBackward: return once + (2 * input * (missed_in_rows(128) + (call_->is_on_gpu() ? 1 : 0)));
      case Stream::ChannelNorm: return once + (input * missed(input));
      case Stream::ChannelNormBackward: return once + (2 * input * missed(2 * input));
      case Stream::Scatter: return is_in_place() ? 3 * real(bytes_of(call_->operands.subspan(1))) : once;
      case Stream::Picking: return real(bytes_of(call_->results));
      case Stream::Filling: return once + input;
      // Out of place, `masked_fill` copies first.
      case Stream::Masked: return once + (info_of(call_->op).name == "masked_fill" ? 2 * input : 0);
      default: return once - (kernel_name(call_->op) == "copy" ? input : 0);
    }
  }

  // Memory comes in lines of 64 bytes. What an operand with wide steps leaves of each is lost, unless the line is still
  // in the cache when the kernel comes to its next element.
  [[nodiscard]] double wasted_bytes() const {
    constexpr double line = 64;
    if (!is_elementwise()) return 0;
    const MetaTensor& result = call_->results[0];
    double wasted = 0;
    for (const MetaTensor& operand : call_->operands) {
      const Int step = inner_step(operand, result);
      if (step <= 1) continue;
      const auto item = real(itemsize(operand.dtype));
      const double fetched = std::min(real(step) * item, line);
      double lost = 1;
      for (Int dim = -operand.dim(); dim < 0; ++dim) {
        if (operand.stride(dim) == 1 && operand.size(dim) > 1) lost = missed(real(result.stride(dim)) * fetched);
      }
      wasted += lost * real(result.numel()) * (fetched - item);
    }
    return wasted;
  }

  [[nodiscard]] bool is_elementwise() const {
    return (call_->op.work() == Work::Pointwise || call_->op.work() == Work::Copy) && !call_->results.empty() &&
           kind_ != Stream::Picking && kind_ != Stream::Scatter;
  }

  [[nodiscard]] double elements() const {
    if (kind_ == Stream::Picking) return 0;
    if (kind_ == Stream::Filling) return real(first().numel());
    if (kind_ == Stream::Scatter)
      return real(most_elements(call_->operands.subspan(kernel_name(call_->op).starts_with("embedding") ? 0 : 1)));
    const bool reads_all = call_->op.work() == Work::Reduction;
    return real(std::max(most_elements(call_->results), reads_all ? most_elements(call_->operands) : 0));
  }

  [[nodiscard]] double cycles() const {
    const KernelConstants& constants = call_->constants();
    switch (kind_) {
      case Stream::Function: return constants.function_cycles + addressing_cycles();
      case Stream::Random: return constants.random_cycles;
      case Stream::Softmax:
      case Stream::SoftmaxBackward: return constants.softmax_cycles;
      case Stream::RowNorm:
      case Stream::ChannelNorm: return constants.norm_cycles;
      case Stream::RowNormBackward:
      case Stream::ChannelNormBackward: return 2 * constants.norm_cycles;
      case Stream::Window: return constants.window_cycles;
      case Stream::Scatter: return constants.scattered_cycles;
      case Stream::Sort: return constants.sort_cycles;
      case Stream::Filling: return constants.strided_cycles;
      default: return addressing_cycles();
    }
  }

  // A pointwise kernel loads whole vectors only if all its tensors are dense, alike and of one dtype.
  [[nodiscard]] double addressing_cycles() const {
    constexpr Int wide_step = 8;
    const KernelConstants& constants = call_->constants();
    if (!is_elementwise()) return call_->op.work() == Work::Gather ? constants.strided_cycles : 0;
    const MetaTensor& result = call_->results[0];
    bool is_strided = !result.is_non_overlapping_and_dense();
    for (const MetaTensor& operand : call_->operands) {
      if (!is_tensor(operand)) continue;
      if (inner_step(operand, result) >= wide_step) return constants.scattered_cycles;
      is_strided = is_strided || !has_layout_of(operand, result) || is_cast(operand, result);
    }
    return is_strided ? constants.strided_cycles : 0;
  }

  static bool has_layout_of(const MetaTensor& operand, const MetaTensor& result) {
    if (operand.sizes != result.sizes) return false;
    for (Int dim = 0; dim < result.dim(); ++dim) {
      if (result.sizes[dim] > 1 && operand.strides[dim] != result.strides[dim]) return false;
    }
    return true;
  }

  // How far apart neighbours in the result are in an operand that broadcasts to it.
  static Int inner_step(const MetaTensor& operand, const MetaTensor& result) {
    if (!is_tensor(operand) || !is_expandable(operand.sizes, result.sizes)) return 0;
    for (Int dim = -operand.dim(); dim < 0; ++dim) {
      if (result.stride(dim) == 1 && operand.size(dim) > 1) return operand.stride(dim);
    }
    return 0;
  }

  // Narrowing float32 to 16 bits has a kernel of its own.
  [[nodiscard]] bool is_cast(const MetaTensor& operand, const MetaTensor& result) const {
    if (operand.dtype == result.dtype || (kind_ == Stream::Masked && operand.dtype == DType::Bool)) return false;
    if (call_->op.work() == Work::Copy) return operand.dtype != DType::Float32 || itemsize(result.dtype) != 2;
    return result.dtype != DType::Bool;
  }

  const KernelCall* call_;
  Cost cost_;
  Stream kind_;
};

}  // namespace metafx::detail
