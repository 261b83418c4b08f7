#pragma once

#include <algorithm>
#include <metafx/analysis/cost.hpp>
#include <metafx/device/device_model.hpp>
#include <optional>
#include <string_view>

namespace metafx::detail {

// The data sheet's FLOP/s for products of `dtype`.
inline double flop_rate(const AnyDevice& device, DType dtype, bool tf32) {
  const FlopRates& rates = device.flops;
  const auto or_else = [](double rate, double wider) { return rate > 0 ? rate : wider; };
  const double half = or_else(rates.float16, rates.float32);
  if (dtype == DType::BFloat16 && device.kind == Device::CUDA && device.compute_capability < 80) return rates.float32;
  switch (itemsize(real_dtype(dtype))) {
    case 1: return or_else(rates.float8, half);
    case 2: return half;
    case 4: return tf32 ? or_else(rates.tf32, rates.float32) : rates.float32;
    default: return or_else(rates.float64, rates.float32);
  }
}

// The time that `flops` of a kernel would take at that rate. cuDNN uses TF32 unless it is told not to.
inline double seconds_at_peak_rate(Count flops, const AnyOp& op, MetaTensors operands, const AnyDevice& device,
                                   bool tf32 = false) {
  if (flops == 0 || operands.empty()) return 0;
  const std::string_view name = op.is_typed() ? info_of(op).name : "";
  const bool is_cudnns = name.starts_with("convolution") || name.starts_with("_cudnn_rnn");
  return static_cast<double>(flops) / flop_rate(device, operands[0].dtype, tf32 || is_cudnns);
}

// The least time that a kernel could take on `device`: that of its FLOPs or of its bytes, whichever is longer.
// Nothing if its cost is unknown.
inline std::optional<double> roofline_seconds(const AnyOp& op, MetaTensors operands, MetaTensors results,
                                              const AnyDevice& device) {
  const std::optional<Cost> cost = cost_of(op, operands, results);
  if (!cost) return std::nullopt;
  return std::max(static_cast<double>(cost->bytes_moved) / device.bandwidth,
                  seconds_at_peak_rate(cost->flops, op, operands, device));
}

}  // namespace metafx::detail
