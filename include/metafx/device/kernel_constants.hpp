#pragma once

#include <array>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/reflect.hpp>

namespace metafx {

/// How near a device's kernels come to its data sheet. A cycle is that of one processor, and all of them work at once.
/// The defaults are those of a CPU.
struct KernelConstants {
  /// The host takes this long to issue a kernel to a GPU. On the CPU it is zero.
  double issue_seconds = 0;
  /// What a kernel takes besides its work.
  double launch_seconds = 3e-6;

  /// Of the bandwidth, for a kernel that streams through its tensors.
  double stream_share = 0.8;
  /// On the CPU, for each byte whose page comes from the system, and so faults.
  double fresh_byte_seconds = 0;
  /// For an element of a kernel that broadcasts, casts or follows strides.
  double strided_cycles = 0.3;
  /// For one that is read or written far from the last, as in a transposition or a scatter.
  double scattered_cycles = 2;
  /// For one that takes an exponential or the like.
  double function_cycles = 1;
  /// For an element of a kernel that draws random numbers.
  double random_cycles = 10;
  /// For an element of a softmax.
  double softmax_cycles = 2;
  /// For an element of a normalization.
  double norm_cycles = 1;
  /// For one of a pooling or a resampling.
  double window_cycles = 4;
  /// For an element of a sort.
  double sort_cycles = 100;

  /// Of the bandwidth, for the operands of a matrix product or of attention.
  double product_stream_share = 0.8;
  /// Of the FLOP/s, for a product's tile on tensor cores.
  double tensor_share = 0.9;
  /// The bytes that a processor can load into such a tile in a cycle.
  double tensor_feed = 16;
  /// Starting and storing such a tile takes as long as this many steps along the inner dimension.
  double tensor_ramp = 16;
  /// As `tensor_share`, without tensor cores.
  double float_share = 0.9;
  /// As `tensor_feed`, without tensor cores.
  double float_feed = 16;
  /// As `tensor_ramp`, without tensor cores.
  double float_ramp = 16;
  /// For adding up the parts of a product that is split along its inner dimension.
  double split_seconds = 1e-5;

  /// Of the FLOP/s, for flash attention. The CPU's kernel is of that kind.
  double flash_share = 0.7;
  /// Of the FLOP/s, for memory-efficient attention.
  double efficient_share = 0.7;
  /// Of the FLOP/s, for cuDNN's attention.
  double cudnn_share = 0.7;
  /// What attention takes on top of `launch_seconds`.
  double attention_launch_seconds = 1e-5;
  /// For starting and storing a block of 128 queries with heads of 128.
  double attention_block_seconds = 1e-5;
  /// For the softmax of one score.
  double score_cycles = 2;

  /// A convolution's speed, as a multiple of that of the same matrix product.
  double convolution_speed = 0.9;
  /// For a multiply-add of a depthwise convolution.
  double depthwise_cycles = 0.2;
  /// For one of its weight's gradient, if its window is larger than 3 by 3. oneDNN has no direct kernel for that.
  double wide_depthwise_cycles = 2;

  friend constexpr bool operator==(const KernelConstants&, const KernelConstants&) = default;
};

namespace detail {

// glibc maps a block of this size anew each time, and takes smaller ones from its heap.
inline constexpr Int least_mapped_bytes = Int{32} << 20U;

// One of those constants, with its name in a description.
using KernelConstant = Field<KernelConstants, double>;

inline constexpr auto kernel_constants = std::to_array<KernelConstant>({
    {"issue_seconds", &KernelConstants::issue_seconds},
    {"launch_seconds", &KernelConstants::launch_seconds},
    {"stream_share", &KernelConstants::stream_share},
    {"fresh_byte_seconds", &KernelConstants::fresh_byte_seconds},
    {"strided_cycles", &KernelConstants::strided_cycles},
    {"scattered_cycles", &KernelConstants::scattered_cycles},
    {"function_cycles", &KernelConstants::function_cycles},
    {"random_cycles", &KernelConstants::random_cycles},
    {"softmax_cycles", &KernelConstants::softmax_cycles},
    {"norm_cycles", &KernelConstants::norm_cycles},
    {"window_cycles", &KernelConstants::window_cycles},
    {"sort_cycles", &KernelConstants::sort_cycles},
    {"product_stream_share", &KernelConstants::product_stream_share},
    {"tensor_share", &KernelConstants::tensor_share},
    {"tensor_feed", &KernelConstants::tensor_feed},
    {"tensor_ramp", &KernelConstants::tensor_ramp},
    {"float_share", &KernelConstants::float_share},
    {"float_feed", &KernelConstants::float_feed},
    {"float_ramp", &KernelConstants::float_ramp},
    {"split_seconds", &KernelConstants::split_seconds},
    {"flash_share", &KernelConstants::flash_share},
    {"efficient_share", &KernelConstants::efficient_share},
    {"cudnn_share", &KernelConstants::cudnn_share},
    {"attention_launch_seconds", &KernelConstants::attention_launch_seconds},
    {"attention_block_seconds", &KernelConstants::attention_block_seconds},
    {"score_cycles", &KernelConstants::score_cycles},
    {"convolution_speed", &KernelConstants::convolution_speed},
    {"depthwise_cycles", &KernelConstants::depthwise_cycles},
    {"wide_depthwise_cycles", &KernelConstants::wide_depthwise_cycles},
});

}  // namespace detail
}  // namespace metafx
