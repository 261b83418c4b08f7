#pragma once

#ifdef METAFX_COMPILED
#include <metafx/sharding/shard.hpp>
#endif

#include <metafx/sharding/batch_plan.hpp>
#include <metafx/sharding/model_blocks.hpp>
#include <metafx/sharding/rank_forward.hpp>
#include <metafx/support/compiled.hpp>
#include <vector>

namespace metafx {

METAFX_INLINE detail::NodeTable<std::vector<ShardingSpec>> sharding_specs(const AnyGraph& forward,
                                                                          const Layout& layout) {
  detail::require_metadata(forward);
  detail::check_layout(layout);
  const detail::TensorPlan by_tensor(forward, layout);
  // The graph is that of one rank's batch already.
  const detail::BatchPlan by_batch(forward, 1);
  detail::NodeTable<std::vector<ShardingSpec>> specs(forward);
  for (const AnyNode node : forward.all_nodes()) {
    for (std::uint32_t index = 0; index < node.outputs().size(); ++index) {
      ShardingSpec& spec = specs[node].emplace_back(ShardingSpec{.tp = by_tensor.placements()[node.value(index)]});
      const Placement& of_batch = by_batch.placements()[node.value(index)];
      if (layout.dp > 1) spec.dp = of_batch;
      if (layout.fsdp > 1) spec.fsdp = node.role() == Role::Parameter ? Shard{0} : of_batch;
    }
  }
  return specs;
}

METAFX_INLINE AnyGraph split_batch(const AnyGraph& forward, Int parts) {
  detail::require_metadata(forward);
  const std::vector<MetaTensor> inputs = detail::input_metadata(forward);
  require<Error>(!inputs.empty() && inputs.front().dim() > 0, "the model's first input has no batch to divide");
  require<Error>(parts >= 1 && inputs.front().size(0) % parts == 0, "a batch of ", inputs.front().size(0),
                 " cannot be divided into ", parts, " equal parts");
  AnyGraph part = detail::BatchWriter(forward, parts).write();
  for (const AnyGraph& other : forward.other_cases()) part.other_cases().push_back(split_batch(other, parts));
  return part;
}

METAFX_INLINE AnyGraph detail::rank_forward(const AnyGraph& forward, const Layout& layout, Int index) {
  require_metadata(forward);
  // Every rank would keep these whole, as no real program does.
  for (const AnyNode node : forward.all_nodes()) {
    const bool is_quantized =
        node.role() == Role::Parameter && !is_inexact(node.output().dtype) && node.output().dim() > 1;
    if (layout.tp > 1 && (is_quantized || node.role() == Role::Cache))
      fail("tensor parallelism cannot divide ", node.target(), ", which is ",
           is_quantized ? "quantized" : "a KV cache");
  }
  if (!layout.checkpoint_blocks) return RankForwardWriter(forward, layout, index).write();
  AnyGraph checkpointed = forward;
  checkpoint_blocks(checkpointed);
  return RankForwardWriter(checkpointed, layout, index).write();
}

}  // namespace metafx
