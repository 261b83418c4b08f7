#pragma once

#ifdef METAFX_COMPILED
#include <metafx/device/kernels/kernel_model.hpp>
#endif

#include <metafx/device/host_memory.hpp>
#include <metafx/device/kernels/attention_time.hpp>
#include <metafx/device/kernels/collective_time.hpp>
#include <metafx/device/kernels/convolution_time.hpp>
#include <metafx/device/kernels/cpu_scratch.hpp>
#include <metafx/device/kernels/cuda_scratch.hpp>
#include <metafx/device/kernels/recurrent_time.hpp>
#include <metafx/device/kernels/streaming_time.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <vector>

namespace metafx {

namespace detail {

using TimeRule = double (*)(const KernelCall&);

inline const KernelTable<TimeRule>& time_rules() {
  using namespace ops;
  constexpr auto flash = &KernelConstants::flash_share;
  constexpr auto efficient = &KernelConstants::efficient_share;
  constexpr auto cudnn = &KernelConstants::cudnn_share;
  static const KernelTable<TimeRule> table{
      {plain_products, &product_seconds},
      {added_products, &product_seconds},
      {"convolution convolution_backward", &convolution_seconds},
      {FlashAttentionForCpu::name, &attention_seconds_of<FlashAttentionForCpu, flash, 1, 3>},
      {FlashAttentionForCpuBackward::name, &attention_seconds_of<FlashAttentionForCpuBackward, flash, 1, 6>},
      {FlashAttention::name, &attention_seconds_of<FlashAttention, flash, 32>},
      {FlashAttentionBackward::name, &attention_seconds_of<FlashAttentionBackward, flash, 32>},
      {EfficientAttention::name, &attention_seconds_of<EfficientAttention, efficient, 32, 3>},
      {EfficientAttentionBackward::name, &attention_seconds_of<EfficientAttentionBackward, efficient, 64, 4>},
      {CudnnAttention::name, &attention_seconds_of<CudnnAttention, cudnn, 64, 3>},
      {CudnnAttentionBackward::name, &attention_seconds_of<CudnnAttentionBackward, cudnn, 64, 8>},
      {LstmLayer::name, &onednn_lstm_seconds<LstmLayer>},
      {LstmLayerBackward::name, &onednn_lstm_seconds<LstmLayerBackward>},
      {CudnnRnn::name, &cudnn_rnn_seconds<CudnnRnn>},
      {CudnnRnnBackward::name, &cudnn_rnn_seconds<CudnnRnnBackward>}};
  return table;
}

inline ScratchRule scratch_rule(const AnyOp& op, Device kind) {
  return (kind == Device::CUDA ? cuda::scratch_rules() : cpu::scratch_rules())[op];
}

METAFX_INLINE bool may_take_scratch(const AnyOp& op, Device kind) { return scratch_rule(op, kind) != nullptr; }

inline bool crosses_to_host(const KernelCall& call) {
  return call.is_on_gpu() && (call.op.is<ops::ToCopy>() || call.op.is<ops::CopyInto>()) &&
         is_on_host(call.operands.back()) != is_on_host(call.result(0));
}

inline double working_seconds(const KernelCall& call, const Cost& cost) {
  if (crosses_to_host(call)) return real(call.result(0).nbytes()) / host_link_bandwidth(call.device);
  if (cost.flops == 0) return StreamingKernel(call, cost).seconds();
  const TimeRule rule = time_rules()[call.op];
  return rule != nullptr ? rule(call) : square_product_seconds(call, cost);
}

// Scratch space is written and read once, and the pages of a mapped block fault.
inline double allocating_seconds(const KernelCall& call) {
  const KernelConstants& constants = call.constants();
  double seconds = 0;
  const auto touch = [&](Int bytes) {
    seconds += bytes >= least_mapped_bytes ? real(bytes) * constants.fresh_byte_seconds : 0;
  };
  for (const Int bytes : scratch_blocks(call.op, call.operands, call.results, call.device)) {
    seconds += 2 * real(bytes) / (call.device.bandwidth * constants.stream_share);
    touch(bytes);
  }
  if (constants.fresh_byte_seconds == 0 || call.op.effects().writes != 0) return seconds;
  for (const MetaTensor& result : call.results) touch(result.storage_bytes);
  return seconds;
}

}  // namespace detail

METAFX_INLINE double kernel_seconds(const AnyOp& op, MetaTensors operands, MetaTensors results, const AnyDevice& device,
                                    bool tf32) {
  if (op.work() == Work::Communication)
    return detail::message_seconds(detail::message_of(op, operands, results), usual_cluster(device));
  const std::optional<Cost> known = detail::cost_of(op, operands, results);
  const Cost cost = known ? *known : Cost{.bytes_moved = detail::bytes_of(operands) + detail::bytes_of(results)};
  if (cost == Cost{}) return 0;
  const detail::KernelCall call{op, operands, results, device, tf32};
  return device.kernels.launch_seconds + detail::working_seconds(call, cost) + detail::allocating_seconds(call);
}

METAFX_INLINE std::vector<Int> scratch_blocks(const AnyOp& op, MetaTensors operands, MetaTensors results,
                                              const AnyDevice& device) {
  const detail::ScratchRule rule = detail::scratch_rule(op, device.kind);
  if (rule == nullptr) return {};
  std::vector<Int> blocks = rule({op, operands, results, device});
  std::erase(blocks, 0);
  return blocks;
}

}  // namespace metafx
