#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/ops/attention.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/what_if/editing.hpp>
#include <string>

namespace metafx::detail {

using Attention = ops::ScaledDotProductAttention;

// Keys or values as they were before each head was repeated for its group of queries.
inline Value before_repeating(const AnyGraph& graph, Value heads) {
  const Dims sizes = graph.metadata(heads).sizes;
  for (Value earlier = heads;;) {
    const AnyNode maker = graph.node(earlier.node);
    const bool only_moves = maker.op().work() == Work::None || maker.op().work() == Work::Copy;
    if (sizes.size() != 4 || !only_moves || maker.operands().size() != 1 || !maker.operands()[0].value()) return heads;
    earlier = *maker.operands()[0].value();
    const Dims its = graph.metadata(earlier).sizes;
    if (its.size() == 4 && its[0] == sizes[0] && its.last(2) == sizes.last(2) && its[1] < sizes[1] &&
        sizes[1] % its[1] == 0)
      return earlier;
  }
}

// Without a mask the kernels take grouped heads as they are, so keys and values need no repeats.
inline void drop_mask(AnyGraph& graph, AnyNode attention, bool is_causal) {
  for (const std::uint32_t place : {1U, 2U}) {
    const Operand repeated = attention.operands()[place];
    graph.set_operand({attention.id(), place}, before_repeating(graph, *repeated.value()));
    erase_unread(graph, repeated);
  }
  auto op = attention.op().get<Attention>();
  op.is_causal = is_causal;
  op.enable_gqa =
      attention.output().dim() == 4 && graph.metadata(attention.operands()[1]).size(1) != attention.output().size(1);
  const Operand mask = attention.operands()[3];
  graph.set_operand({attention.id(), 3}, std::nullopt);
  graph.set_op(attention.id(), op);
  erase_unread(graph, mask);
}

// Returns how many calls it has changed. A mask that needs a gradient is a bias.
inline std::size_t make_causal(AnyGraph& graph) {
  std::size_t count = 0;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is<Attention>()) continue;
    const MetaTensor mask = graph.metadata(node.operands()[3]);
    if (mask.dim() < 2 || mask.requires_grad || mask.size(-1) != mask.size(-2)) continue;
    drop_mask(graph, node, true);
    ++count;
  }
  return count;
}

// Each attention writes its keys and values to the end of a full cache, and reads all of that. Returns how many there
// are.
inline std::size_t add_kv_cache(AnyGraph& graph, Int context) {
  std::size_t count = 0;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is<Attention>() || node.output().dim() != 4) continue;
    const auto before_it = graph.inserting_before(node.id());
    const CallsBeside call(graph, node);
    for (const std::uint32_t place : {1U, 2U}) {
      const Operand repeated = node.operands()[place];
      const Value fresh = before_repeating(graph, *repeated.value());
      const MetaTensor tensor = graph.metadata(fresh);
      require<Error>(tensor.size(2) <= context, node.place(), " has ", tensor.size(2), " keys, and the cache only ",
                     context);
      const std::string path = concat("kv_cache.", count, place == 1 ? ".keys" : ".values");
      const Value cache = graph.get_attr(
          path, tensor.new_empty({tensor.size(0), tensor.size(1), context, tensor.size(3)}), Role::Cache);
      call(ops::CopyInto{}, {call(ops::Narrow{{}, 2, context - tensor.size(2), tensor.size(2)}, {cache}), fresh});
      graph.set_operand({node.id(), place}, cache);
      erase_unread(graph, repeated);
    }
    drop_mask(graph, node, false);
    ++count;
  }
  return count;
}

}  // namespace metafx::detail
