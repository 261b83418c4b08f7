#pragma once

#include <metafx/ops/binary.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/what_if/editing.hpp>
#include <string>
#include <vector>

namespace metafx::detail {

// Adds `B(A(x)) * scaling` to a layer's result. As in PEFT the adapters are float32, so a 16-bit input is cast for
// them.
inline void add_adapter(AnyGraph& graph, const Projection& layer, Int rank) {
  const AnyNode base = graph.node(layer.call);
  const std::vector<Use> readers(base.uses().begin(), base.uses().end());
  const ops::To as_before{{}, base.output().dtype};
  const auto after_it = graph.inserting_after(layer.call);
  const CallsBeside call(graph, base);
  const auto project = [&](Value input, const char* name, const Dims& sizes) {
    return call(ops::Linear{},
                {input, graph.get_attr(concat(layer.path, '.', name, ".weight"), meta(sizes).with_grad())});
  };
  const Value low = project(call(ops::To{{}, DType::Float32}, {layer.input}), "lora_A", {rank, layer.inputs(graph)});
  Value change = call(ops::Mul{}, {project(low, "lora_B", {layer.outputs(graph), rank}), 2.0});
  // A quantized layer casts before the sum, and any other after it.
  if (base.body() != nullptr && base.body()->has_derivative()) change = call(as_before, {change});
  const Value sum = call(as_before, {call(ops::Add{}, {base.value(), change})});
  for (const Use use : readers) graph.set_operand(use, sum);
}

}  // namespace metafx::detail
