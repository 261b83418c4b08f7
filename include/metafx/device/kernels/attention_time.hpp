#pragma once

// A fused attention kernel gives each block of queries to one processor, which goes through the blocks of keys. It
// skips those that a causal mask hides wholly.

#include <algorithm>
#include <cmath>
#include <metafx/device/kernels/product_time.hpp>
#include <metafx/ops/cuda.hpp>

namespace metafx::detail {

struct AttentionWork {
  // Query, key and value.
  MetaTensors inputs;
  double share;
  // The kernel pads heads to a multiple of this.
  Int head_unit;
  bool is_causal;
  bool has_dropout;
  bool has_mask;
  bool is_backward;
};

inline double attention_seconds(const KernelCall& call, const AttentionWork& work) {
  constexpr Int block = 128;
  const MetaTensor& query = work.inputs[0];
  const AnyDevice& device = call.device;
  const auto padded = [&](Int length) {
    return real(rounded_up(length, length < block || !call.is_on_gpu() ? 16 : block));
  };
  const double queries = padded(query.size(2));
  const double all_keys = padded(work.inputs[1].size(2));
  // The CPU's kernel has longer blocks of keys.
  const double keys =
      work.is_causal ? std::min(all_keys, (queries + real(call.is_on_gpu() ? block : 512)) / 2) : all_keys;
  const double head =
      real(rounded_up(query.size(3), work.head_unit) + rounded_up(work.inputs[2].size(3), work.head_unit)) / 2;

  // On tensor cores a float32 product is three in TF32.
  const bool emulates_float32 = query.dtype == DType::Float32 && call.is_on_gpu() && device.flops.tf32 > 0;
  const double rate = emulates_float32 ? device.flops.tf32 / 3 : flop_rate(device, query.dtype, false);
  const double cycles = call.constants().score_cycles * (1 + (work.has_dropout ? 1.0 : 0) + (work.has_mask ? 0.5 : 0));
  const double score_seconds = std::hypot(4 * head / (rate * work.share), cycles / cycles_per_second(device));

  const double rows = std::min<double>(queries, block);
  const auto block_seconds = [&](double seen) {
    const double start = call.constants().attention_block_seconds * (rows / block) * (head / 128);
    return start + (rows * seen * score_seconds * real(device.processors));
  };
  const double blocks = real(query.size(0)) * real(query.size(1)) * std::ceil(queries / block);
  double computing = blocks * block_seconds(keys) / real(device.processors);
  // The longest block takes its time however few there are. For single queries the keys are split instead.
  if (query.size(2) > 1) computing = std::max(computing, block_seconds(all_keys));
  // Backward has five products in the place of two, as it computes the scores again.
  if (work.is_backward) computing *= 2.5;
  // A block loads its queries before it computes, and stores its result afterwards.
  const double bytes = real(bytes_of(call.operands) + bytes_of(call.results));
  return call.constants().attention_launch_seconds + computing + with_operands_streaming(0, bytes, device);
}

// `Mask` is the place of the mask among the operands, if the kernel takes one.
template <class Kernel, double KernelConstants::* Share, Int HeadUnit, int Mask = -1>
double attention_seconds_of(const KernelCall& call) {
  const auto settings = call.op.get<Kernel>();
  const bool is_backward = std::string_view(Kernel::name).ends_with("backward");
  return attention_seconds(call, {.inputs = call.operands.subspan(is_backward ? 1 : 0, 3),
                                  .share = call.constants().*Share,
                                  .head_unit = HeadUnit,
                                  .is_causal = settings.is_causal,
                                  .has_dropout = settings.dropout_p > 0,
                                  .has_mask = Mask >= 0 && call.operands[to_index(Mask)].defined(),
                                  .is_backward = is_backward});
}

}  // namespace metafx::detail
