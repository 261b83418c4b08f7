#pragma once

#include <cstdint>
#include <metafx/ir/regions.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/loss.hpp>
#include <metafx/ops/reshape.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/ops/softmax.hpp>
#include <metafx/what_if/editing.hpp>
#include <optional>
#include <vector>

namespace metafx::detail {

// The projection whose result, perhaps as a view or in another dtype, is the graph's first.
inline std::optional<Projection> head_of(const AnyGraph& graph) {
  if (graph.results().empty()) return std::nullopt;
  const MetaTensor scores = graph.metadata(graph.results().front());
  for (std::optional<Value> value = graph.results().front().value(); value;) {
    const AnyNode maker = graph.node(value->node);
    if (maker.output(value->index).numel() != scores.numel() || scores.dim() < 2) break;
    if (std::optional<Projection> head = projection_at(graph, maker)) return head->is_transposed ? std::nullopt : head;
    const bool only_moves = maker.op().work() == Work::None || maker.op().work() == Work::Copy;
    value = only_moves && maker.operands().size() == 1 ? maker.operands()[0].value() : std::nullopt;
  }
  return std::nullopt;
}

// The graph then returns only its loss, and never has all logits at once.
inline void chunk_loss(AnyGraph& graph, Int chunks) {
  const std::optional<Projection> head = head_of(graph);
  require<Error>(head.has_value(), "a loss in chunks needs a model whose first output is the logits of a linear layer");
  require<Error>(chunks >= 1 && chunks <= 1024, "a loss has from 1 to 1024 chunks, not ", chunks);
  const Operand scores = graph.results().front();
  const ops::To as_scores{{}, graph.metadata(scores).dtype};
  NodeId end = scores.value()->node;
  while (!graph.node(end).is<Output>()) end = graph.node(end).next();
  graph.erase(end);

  CallsBeside call(graph, graph.node(head->call));
  call.options().region = RegionId::None;
  const Value rows = call(ops::Reshape{{}, {-1, head->inputs(graph)}}, {head->input});
  const Value inputs = call(ops::Chunk{{}, chunks}, {rows});
  const Value targets =
      call(ops::Chunk{{}, chunks},
           {graph.get_attr("target", meta({graph.metadata(rows).size(0)}, DType::Int64), Role::Buffer)});
  Value total;
  for (std::uint32_t chunk = 0; chunk < graph.node(inputs.node).outputs().size(); ++chunk) {
    const Value logits = call(ops::Linear{}, {inputs.sibling(chunk), head->weight, head->bias});
    const Value scaled = call(ops::LogSoftmax{}, {call(as_scores, {logits})});
    const Value loss = call(ops::NllLossForward<false>{}, {scaled, targets.sibling(chunk)});
    enclose(graph, logits.node, loss.node);
    total = chunk == 0 ? loss : call(ops::Add{}, {total, loss});
  }
  graph.output({total});
  graph.annotations().result_paths.clear();
  erase_unread(graph, scores);
}

}  // namespace metafx::detail
