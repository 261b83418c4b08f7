#pragma once

// The kernel constants of the GPUs that there are measurements of. bench/fit_kernels.cpp prints the fitted ones.

#include <metafx/device/kernel_constants.hpp>

namespace metafx::detail {

// Kernels that were written for Ampere lack the instructions of a later data-centre GPU, and reach only a share of its
// tensor cores. Both shares are estimates.
constexpr double share_of_older_kernels(int capability) {
  if (capability / 10 == 10) return 0.3;
  return capability / 10 == 9 ? 0.63 : 1;
}

// No measurement covers these, so they are estimates from what each kernel does.
constexpr KernelConstants with_gpu_estimates(KernelConstants fitted, double flash_share) {
  fitted.scattered_cycles = 2 * fitted.strided_cycles;
  fitted.function_cycles = 0.4;
  fitted.random_cycles = 0.6;
  fitted.window_cycles = 2;
  fitted.sort_cycles = 15;
  fitted.flash_share = flash_share;
  fitted.efficient_share = flash_share / 2;
  fitted.score_cycles = 0.13;
  fitted.convolution_speed = 0.8;
  fitted.depthwise_cycles = 0.06;
  fitted.wide_depthwise_cycles = 0.12;
  return fitted;
}

inline constexpr KernelConstants a100_constants = [] {
  constexpr KernelConstants fitted{
      .issue_seconds = 1.69e-5,
      .launch_seconds = 3.33e-6,
      .stream_share = 0.879,
      .strided_cycles = 0.754,
      .softmax_cycles = 0.745,
      .norm_cycles = 0.698,
      .product_stream_share = 0.71,
      .tensor_share = 0.881,
      .tensor_feed = 38.7,
      .tensor_ramp = 160,
      .float_share = 1,
      .float_feed = 3.73,
      .float_ramp = 1.25,
      .split_seconds = 2.51e-6,
      .cudnn_share = 0.628,
      .attention_launch_seconds = 4.79e-6,
      .attention_block_seconds = 1.54e-6,
  };
  return with_gpu_estimates(fitted, fitted.cudnn_share);
}();

// Its kernels that only move memory were not measured, and have the A100's constants.
inline constexpr KernelConstants h100_constants = [] {
  KernelConstants fitted = a100_constants;
  fitted.issue_seconds = 1.82e-5;
  fitted.launch_seconds = 2.61e-6;
  fitted.product_stream_share = 0.826;
  fitted.tensor_share = 0.834;
  fitted.tensor_feed = 64.7;
  fitted.tensor_ramp = 109;
  fitted.float_share = 0.797;
  fitted.float_feed = 10.6;
  fitted.float_ramp = 32;
  fitted.split_seconds = 3.59e-6;
  fitted.cudnn_share = 0.788;
  fitted.attention_launch_seconds = 6.21e-6;
  fitted.attention_block_seconds = 2.54e-6;
  return with_gpu_estimates(fitted, a100_constants.flash_share * share_of_older_kernels(90));
}();

// Its float32 products were not measured, and have the H100's constants.
inline constexpr KernelConstants h200_constants = [] {
  KernelConstants fitted = h100_constants;
  fitted.launch_seconds = 2.64e-6;
  fitted.product_stream_share = 0.791;
  fitted.tensor_share = 0.808;
  fitted.tensor_feed = 67.6;
  fitted.tensor_ramp = 136;
  fitted.split_seconds = 3.71e-6;
  fitted.cudnn_share = 0.771;
  fitted.attention_launch_seconds = 6.08e-6;
  fitted.attention_block_seconds = 3.44e-6;
  return fitted;
}();

// Those of the nearest relative: an H100 for Hopper and for Blackwell's data-centre GPUs, and otherwise an A100.
constexpr bool is_related_to_h100(int capability) { return share_of_older_kernels(capability) < 1; }

constexpr KernelConstants constants_of_relative(int capability) {
  if (!is_related_to_h100(capability)) return a100_constants;
  return with_gpu_estimates(h100_constants, a100_constants.flash_share * share_of_older_kernels(capability));
}

}  // namespace metafx::detail
