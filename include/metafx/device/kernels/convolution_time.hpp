#pragma once

// A convolution is a matrix product of its windows by its filters, for each group, and so is each of its gradients.

#include <metafx/device/kernels/convolution_shape.hpp>
#include <metafx/device/kernels/product_time.hpp>

namespace metafx::detail {

// With one channel in a group there is no product to speak of, and each multiply-add has its own load.
inline double depthwise_seconds(const KernelCall& call, const ConvolutionShape& shape) {
  // PyTorch's own kernel, for channels first, reuses less than cuDNN's. The weight's gradient is a sum over the batch.
  const double layout_slowdown = call.is_on_gpu() && !shape.is_channels_last ? 2.5 : 1;
  const KernelConstants& constants = call.constants();
  double cycles = real(Int{shape.makes_output} + Int{shape.makes_input}) * constants.depthwise_cycles;
  if (shape.makes_weight) cycles += shape.taps() > 9 ? constants.wide_depthwise_cycles : 2 * constants.depthwise_cycles;
  return real(shape.output.numel()) * real(shape.taps()) * cycles * layout_slowdown / cycles_per_second(call.device);
}

inline double implicit_product_seconds(const KernelCall& call, const ConvolutionShape& shape) {
  const TileModel tiles(call.device, shape.input.dtype, true, 1 / call.constants().convolution_speed);
  // Tensor cores take channels 16 bytes at a time.
  const Int unit = shape.runs_on_tensor_cores(call.device) ? 16 / itemsize(shape.input.dtype) : 1;
  const double groups = real(shape.groups);
  const double inputs = real(rounded_up(shape.input.size(1) / shape.groups, unit)) * real(shape.taps());
  const double outputs = real(rounded_up(shape.output.size(1) / shape.groups, unit));
  const double positions = real(shape.positions());
  double seconds = 0;
  if (shape.makes_output) seconds += tiles.seconds({groups, positions, outputs, inputs});
  if (shape.makes_input) {
    const double taps = real(shape.taps());
    seconds += tiles.seconds({groups, positions, inputs / taps, outputs * taps});
  }
  if (shape.makes_weight) seconds += tiles.seconds({groups, outputs, inputs, positions});
  return seconds;
}

inline double convolution_seconds(const KernelCall& call) {
  const ConvolutionShape shape = convolution_shape(call);
  const double computing =
      shape.is_depthwise() ? depthwise_seconds(call, shape) : implicit_product_seconds(call, shape);
  const double bytes = stored_bytes(shape.input) + stored_bytes(shape.weight) + stored_bytes(shape.output);
  const double passes = real(Int{shape.makes_output} + Int{shape.makes_input} + Int{shape.makes_weight});
  // On a GPU the bias is a kernel of its own, which adds it to the result or sums the gradient.
  const bool adds_bias = call.op.is<ops::Convolution>() && call.operands[2].defined() && call.is_on_gpu();
  const bool sums_bias = call.op.is<ops::ConvolutionBackward>() && call.result(2).defined();
  const double bias_bytes = real((2 * Int{adds_bias}) + Int{sums_bias}) * stored_bytes(shape.output);
  return with_operands_streaming(computing, passes * bytes, call.device) +
         (bias_bytes / (call.device.bandwidth * call.constants().stream_share));
}

}  // namespace metafx::detail
