#pragma once

// cuDNN's kernels for `nn.LSTM`, `nn.GRU` and `nn.RNN`, which run all layers and directions in one call.

#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/view.hpp>
#include <vector>

namespace metafx {
namespace ops {

/// The settings that cuDNN's recurrent kernels share.
struct CudnnRnnKernel : Contraction {
  /// The values of `mode`.
  enum Cell : std::uint8_t { Relu, Tanh, Lstm, Gru };

  /// The weights of one direction of one layer.
  Int weight_stride0 = 4;
  Int mode = Lstm;
  Int hidden_size = 0;
  Int proj_size = 0;
  Int num_layers = 1;
  bool batch_first = false;
  double dropout = 0;
  bool train = false;
  bool bidirectional = false;
  /// Of a packed input.
  std::vector<Int> batch_sizes{};

  [[nodiscard]] constexpr Int directions() const { return bidirectional ? 2 : 1; }
  [[nodiscard]] constexpr Int gates() const {
    if (mode == Lstm) return 4;
    return mode == Gru ? 3 : 1;
  }
  [[nodiscard]] constexpr Int output_size() const {
    return detail::checked_mul(directions(), proj_size > 0 ? proj_size : hidden_size);
  }
  [[nodiscard]] constexpr Int length(const MetaTensor& input) const {
    return batch_sizes.empty() ? input.size(batch_first ? 1 : 0) : std::ssize(batch_sizes);
  }
  /// Those of all sequences together.
  static constexpr Int positions(const MetaTensor& input) { return numel(input.sizes.first(input.dim() - 1)); }

 protected:
  // cuDNN has the positions outside the batch.
  [[nodiscard]] constexpr MetaTensor sequences(const MetaTensor& input, Int features) const {
    detail::require_rank(input, batch_sizes.empty() ? 3 : 2, "input");
    if (input.dim() == 2 || !batch_first) return input.new_empty(input.sizes.first(input.dim() - 1) + Dims{features});
    return Transpose{{}, 0, 1}.infer(input.new_empty({input.size(1), input.size(0), features}));
  }

  static constexpr Count forward_flops(const MetaTensor& input, MetaTensors weights) {
    Count elements;
    for (const MetaTensor& weight : weights) elements += weight.dim() == 2 ? weight.numel() : 0;
    return Count(2) * positions(input) * elements;
  }
};

/// The outputs, the two last states, a reserve for backward, and a copy of the weights, which is empty as they are
/// taken to be flattened.
struct CudnnRnn : CudnnRnnKernel {
  static constexpr auto name = "_cudnn_rnn";
  static constexpr auto operands = "input weight[] weight_buf? hx cx? dropout_state?";
  static constexpr GradientFlow gradient_flow{.outputs = 3};
  static constexpr auto attributes = fields(
      Field{"weight_stride0", &CudnnRnnKernel::weight_stride0}, Field{"mode", &CudnnRnnKernel::mode},
      Field{"hidden_size", &CudnnRnnKernel::hidden_size}, Field{"proj_size", &CudnnRnnKernel::proj_size},
      Field{"num_layers", &CudnnRnnKernel::num_layers}, Field{"batch_first", &CudnnRnnKernel::batch_first},
      Field{"dropout", &CudnnRnnKernel::dropout}, Field{"train", &CudnnRnnKernel::train},
      Field{"bidirectional", &CudnnRnnKernel::bidirectional}, Field{"batch_sizes", &CudnnRnnKernel::batch_sizes});

  [[nodiscard]] constexpr Effects effects() const { return {.random = train && dropout > 0}; }

  [[nodiscard]] constexpr std::array<MetaTensor, 5> infer(const MetaTensor& input, MetaTensors weights,
                                                          const MetaTensor& /*weight_buf*/, const MetaTensor& hx,
                                                          const MetaTensor& cx,
                                                          const MetaTensor& /*dropout_state*/) const {
    require(!weights.empty(), "needs its weights");
    detail::require_same_dtype(input, weights[0]);
    detail::require_same_dtype(input, hx);
    detail::require_sizes(weights[0], {detail::checked_mul(gates(), hidden_size), input.size(-1)},
                          "the input's weight");
    const MetaTensor output = sequences(input, output_size());
    const Int batch = batch_sizes.empty() ? input.size(batch_first ? 0 : 1) : batch_sizes.front();
    detail::require_sizes(hx, {detail::checked_mul(num_layers, directions()), batch, output_size() / directions()},
                          "the state");
    return {output, hx.new_empty(hx.sizes), cx.defined() ? cx.new_empty(cx.sizes) : hx.new_empty({0}),
            input.new_empty({train ? reserve_bytes(input) : 0}, DType::UInt8), input.new_empty({0})};
  }

  static constexpr Count flops(const MetaTensor& input, MetaTensors weights, const MetaTensor& /*weight_buf*/,
                               const MetaTensor& /*hx*/, const MetaTensor& /*cx*/,
                               const MetaTensor& /*dropout_state*/) {
    return forward_flops(input, weights);
  }

 private:
  // cuDNN does not publish it. Backward needs each layer's gates and inner state, and the outputs between layers.
  [[nodiscard]] constexpr Int reserve_bytes(const MetaTensor& input) const {
    const Int per_layer = gates() + Int{gates() > 1};
    const Int states =
        detail::checked_add(numel({num_layers, per_layer}), numel({num_layers - 1, dropout > 0 ? 2 : 1}));
    return numel({states, directions(), hidden_size, positions(input), itemsize(input.dtype)});
  }
};

/// The gradients of `CudnnRnn` for the input, the two states and then each weight.
struct CudnnRnnBackward : CudnnRnnKernel {
  static constexpr auto name = "_cudnn_rnn_backward";
  static constexpr auto operands =
      "input weight[] weight_buf hx cx? output grad_output? grad_hy? grad_cy? dropout_state? reserve";

  detail::InlineVector<bool, 4> output_mask = {true, true, true, true};
  static constexpr auto attributes =
      fields(Field{"weight_stride0", &CudnnRnnKernel::weight_stride0}, Field{"mode", &CudnnRnnKernel::mode},
             Field{"hidden_size", &CudnnRnnKernel::hidden_size}, Field{"proj_size", &CudnnRnnKernel::proj_size},
             Field{"num_layers", &CudnnRnnKernel::num_layers}, Field{"batch_first", &CudnnRnnKernel::batch_first},
             Field{"dropout", &CudnnRnnKernel::dropout}, Field{"train", &CudnnRnnKernel::train},
             Field{"bidirectional", &CudnnRnnKernel::bidirectional}, Field{"batch_sizes", &CudnnRnnKernel::batch_sizes},
             Field{"output_mask", &CudnnRnnBackward::output_mask});

  [[nodiscard]] constexpr std::vector<MetaTensor> infer(MetaTensors all) const {
    require(output_mask.size() == 4, "its mask needs 4 entries");
    const MetaTensor& hx = all.last(after_weights)[1];
    const MetaTensor& cx = all.last(after_weights)[2];
    std::vector gradients{sequences(all[0], all[0].size(-1)), hx.new_empty(hx.sizes),
                          cx.defined() ? cx.new_empty(cx.sizes) : MetaTensor{}};
    if (!output_mask[3]) return gradients;
    for (const MetaTensor& weight : weights_among(all)) gradients.push_back(weight.new_empty(weight.sizes));
    return gradients;
  }

  [[nodiscard]] constexpr Count flops(MetaTensors all) const {
    return forward_flops(all[0], weights_among(all)) * (output_mask.size() == 4 && output_mask[3] ? 2 : 1);
  }

 private:
  static constexpr std::size_t after_weights = 9;

  static constexpr MetaTensors weights_among(MetaTensors all) { return all.subspan(1, all.size() - 1 - after_weights); }
};

}  // namespace ops

namespace detail {

using CudnnRnnOps = OpSet<ops::CudnnRnn, ops::CudnnRnnBackward>;

}  // namespace detail
}  // namespace metafx
