#pragma once

#include <algorithm>
#include <metafx/analysis/cost.hpp>
#include <metafx/device/device_model.hpp>
#include <metafx/ops/convolution.hpp>
#include <optional>

namespace metafx::detail {

inline double flop_rate(const FlopRates& rates, const AnyOp& op, DType dtype) {
  const auto or_else = [](double rate, double wider) { return rate > 0 ? rate : wider; };
  const double half = or_else(rates.float16, rates.float32);
  const bool is_convolution = op.is<ops::Convolution>() || op.is<ops::ConvolutionBackward>();
  switch (itemsize(real_dtype(dtype))) {
    case 1: return or_else(rates.float8, half);
    case 2: return half;
    case 4: return is_convolution ? or_else(rates.tf32, rates.float32) : rates.float32;
    default: return or_else(rates.float64, rates.float32);
  }
}

inline double roofline_seconds(const Cost& cost, const AnyOp& op, MetaTensors operands, const AnyDevice& device) {
  const double moving = static_cast<double>(cost.bytes_moved) / device.bandwidth;
  if (cost.flops == 0 || operands.empty()) return moving;
  return std::max(moving, static_cast<double>(cost.flops) / flop_rate(device.flops, op, operands[0].dtype));
}

// The least time that a kernel could take on `device`: that of its FLOPs or of its bytes, whichever is longer.
// Nothing if its cost is unknown.
inline std::optional<double> roofline_seconds(const AnyOp& op, MetaTensors operands, MetaTensors results,
                                              const AnyDevice& device) {
  const std::optional<Cost> cost = cost_of(op, operands, results);
  return cost ? std::optional(roofline_seconds(*cost, op, operands, device)) : std::nullopt;
}

}  // namespace metafx::detail
