#pragma once

// Linear layers with the memory of those of bitsandbytes. The weight has 8 bits and a float32 scale for each row, or 4
// bits and a scale for each 64 elements. Forward and backward each make a 16-bit copy for their product, and nothing
// else is kept.

#include <metafx/ops/binary.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/reshape.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/ops/view.hpp>
#include <metafx/what_if/changes.hpp>
#include <metafx/what_if/editing.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

inline constexpr Int quantized_block = 64;

// Its operands are the input, the stored weight, the scales and any bias. The kernels move the bytes that real ones do,
// and do not compute their values.
inline Body quantized_body(const Projection& layer, const MetaTensor& weight, Weights bits) {
  Body body;
  // The number of a derivative's call comes after those of the body and of its gradient.
  const auto add = [&](std::vector<Body::Call>& calls, AnyOp op, std::vector<Operand> operands) {
    calls.push_back({std::move(op), std::move(operands), {.grad_enabled = false}});
    return Body::result(&calls == &body.calls ? calls.size() - 1 : body.calls.size() + calls.size());
  };
  const auto dequantized = [&](std::vector<Body::Call>& calls) {
    Value scales = add(calls, ops::ViewDType{{}, weight.dtype}, {Body::operand(2)});
    if (bits == Weights::Int8) scales = add(calls, ops::Narrow{{}, 1, 0, 1}, {scales});
    const Value elements = add(calls, ops::Mul{}, {Body::operand(1), scales});
    const Value matrix = add(calls, ops::AsStrided{{}, weight.sizes, dense_strides(weight.sizes), 0}, {elements});
    return layer.is_transposed ? add(calls, ops::Transpose{{}, 0, 1}, {matrix}) : matrix;
  };
  const Value matrix = dequantized(body.calls);
  body.results = {
      add(body.calls, ops::Linear{}, {Body::operand(0), matrix, layer.bias.value() ? Body::operand(3) : Operand()})};
  Body::Derivative& derivative = body.derivative;
  derivative.outputs = 1;
  // Under autocast the gradient may have other 16 bits.
  const Value again = add(derivative.calls, ops::TypeAs{}, {dequantized(derivative.calls), body.gradient(0)});
  derivative.gradients = {add(derivative.calls, ops::Matmul{}, {body.gradient(0), again})};
  return body;
}

// Returns the new call.
inline NodeId quantize(AnyGraph& graph, const Projection& layer, Weights bits) {
  const auto before_it = graph.inserting_before(layer.call);
  const AnyNode call = graph.node(layer.call);
  const MetaTensor weight = graph.metadata(layer.weight);
  const Int blocks = ceil_div(weight.numel(), quantized_block);
  const bool has_8_bits = bits == Weights::Int8;
  const MetaTensor stored =
      has_8_bits ? meta(weight.sizes, DType::Int8) : meta({blocks, quantized_block / 2, 1}, DType::UInt8);
  const MetaTensor scales = has_8_bits ? meta({weight.size(0), 1}) : meta({blocks, 1, 1});
  std::vector<Operand> operands{layer.input, graph.get_attr(layer.path + ".quantized_weight", stored),
                                graph.get_attr(layer.path + ".scales", scales, Role::Buffer)};
  if (layer.bias.value()) operands.push_back(layer.bias);
  const Body body = quantized_body(layer, weight, bits);
  NodeOptions options = CallsBeside(graph, call).options();
  options.body = &body;
  const NodeId added =
      graph.add(CallFunction{}, Opaque{"quantized_linear"}, operands, std::vector{empty_like(call.output())}, options);
  graph.replace_all_uses(call.value(), {added});
  graph.erase(layer.call);
  if (graph.node(layer.weight.node).uses().empty()) graph.erase(layer.weight.node);
  return added;
}

}  // namespace metafx::detail
