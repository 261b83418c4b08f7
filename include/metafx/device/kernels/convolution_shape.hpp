#pragma once

#include <algorithm>
#include <metafx/device/kernels/kernel_call.hpp>
#include <metafx/device/roofline.hpp>
#include <metafx/ops/convolution.hpp>
#include <utility>

namespace metafx::detail {

// A call of `convolution` or of its backward, as a plain convolution. A transposed one is such a convolution's
// gradient, and so has its input and its output exchanged.
struct ConvolutionShape {
  MetaTensor input;
  MetaTensor weight;
  MetaTensor output;
  Int groups = 1;
  bool is_strided = false;
  bool is_transposed = false;
  bool is_channels_last = false;
  // Which of the three, or of their gradients, the call computes.
  bool makes_output = false;
  bool makes_input = false;
  bool makes_weight = false;

  [[nodiscard]] Int taps() const { return numel(weight.sizes.last(weight.dim() - 2)); }
  [[nodiscard]] Int positions() const { return output.numel() / std::max<Int>(output.size(1), 1); }
  [[nodiscard]] bool is_depthwise() const { return groups > 1 && weight.size(1) == 1; }
  [[nodiscard]] bool runs_on_tensor_cores(const AnyDevice& device) const {
    return device.kind == Device::CUDA && !is_depthwise() && input.dtype != DType::Float64 &&
           (itemsize(input.dtype) == 2 ? flop_rate(device, input.dtype, true) > device.flops.float32
                                       : device.flops.tf32 > 0);
  }
};

inline ConvolutionShape convolution_shape(const KernelCall& call) {
  const auto shape_of = [](const auto& settings, const MetaTensor& input, const MetaTensor& weight,
                           const MetaTensor& output) {
    const bool is_channels_last =
        std::max(input.suggest_memory_format(), weight.suggest_memory_format()) != MemoryFormat::Contiguous;
    return ConvolutionShape{.input = input,
                            .weight = weight,
                            .output = output,
                            .groups = settings.groups,
                            .is_strided = std::ranges::any_of(settings.stride, [](Int step) { return step > 1; }),
                            .is_transposed = settings.transposed,
                            .is_channels_last = is_channels_last};
  };
  ConvolutionShape shape;
  if (const auto backward = call.op.as<ops::ConvolutionBackward>()) {
    shape = shape_of(*backward, call.operands[1], call.operands[2], call.operands[0]);
    shape.makes_input = is_wanted(backward->output_mask, 0);
    shape.makes_weight = is_wanted(backward->output_mask, 1);
  } else {
    shape = shape_of(call.op.get<ops::Convolution>(), call.operands[0], call.operands[1], call.result(0));
    shape.makes_output = true;
  }
  require(shape.groups > 0, "a convolution cannot have ", shape.groups, " groups");
  if (shape.is_transposed) {
    std::swap(shape.input, shape.output);
    std::swap(shape.makes_input, shape.makes_output);
  }
  return shape;
}

}  // namespace metafx::detail
