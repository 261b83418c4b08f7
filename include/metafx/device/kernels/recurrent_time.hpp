#pragma once

// A recurrent layer multiplies all its inputs at once, and then its state once for each position.

#include <metafx/device/kernels/product_time.hpp>
#include <metafx/ops/cudnn_rnn.hpp>
#include <metafx/ops/fused_layers.hpp>

namespace metafx::detail {

struct RecurrentLayer {
  double length;
  double batch;
  double inputs;
  double hidden;
  double gates;
};

inline double layer_seconds(const KernelCall& call, const RecurrentLayer& layer, bool is_backward) {
  const auto& [length, batch, inputs, hidden, gates] = layer;
  const TileModel tiles(call.device, call.operands[0].dtype, true);
  const double cell = batch * (gates + 1) * hidden * call.constants().function_cycles / cycles_per_second(call.device);
  const double launches = call.is_on_gpu() ? 2 * call.constants().launch_seconds : 0;
  const double positions = length * (tiles.seconds({1, batch, gates * hidden, hidden}) + cell + launches);
  const double at_once = tiles.seconds({1, length * batch, gates * hidden, inputs});
  if (!is_backward) return positions + at_once;
  return positions + at_once + tiles.seconds({1, gates * hidden, inputs + hidden, length * batch});
}

template <class Kernel>
double onednn_lstm_seconds(const KernelCall& call) {
  const MetaTensor& input = call.operands[0];
  const RecurrentLayer layer{real(input.size(0)), real(input.size(1)), real(input.size(2)),
                             real(call.op.get<Kernel>().hidden_size), 4};
  return layer_seconds(call, layer, std::is_same_v<Kernel, ops::LstmLayerBackward>);
}

template <class Kernel>
double cudnn_rnn_seconds(const KernelCall& call) {
  const auto rnn = call.op.get<Kernel>();
  const MetaTensor& input = call.operands[0];
  const double length = real(std::max<Int>(rnn.length(input), 1));
  RecurrentLayer layer{length, real(rnn.positions(input)) / length, real(input.size(-1)), real(rnn.hidden_size),
                       real(rnn.gates())};
  constexpr bool is_backward = std::is_same_v<Kernel, ops::CudnnRnnBackward>;
  const double first = layer_seconds(call, layer, is_backward);
  layer.inputs = real(rnn.output_size());
  return real(rnn.directions()) * (first + (real(rnn.num_layers - 1) * layer_seconds(call, layer, is_backward)));
}

}  // namespace metafx::detail
