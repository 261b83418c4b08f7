#pragma once

// Puts a plan's regions on a forward graph.

#include <algorithm>
#include <cstddef>
#include <metafx/ir/boundary.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/ops/view.hpp>
#include <metafx/plan/recomputation.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

class CheckpointWriter {
 public:
  explicit CheckpointWriter(AnyGraph& forward)
      : graph_(&forward), calls_(calls_of(forward)), numbers_(call_numbers(forward)) {
    for (const NodeId call : calls_) {
      if (forward.node(call).region() != RegionId::None) forward.set_region(call, RegionId::None);
    }
  }

  // Regions inside it must have been added.
  void add(CallRange region) {
    require<Error>(region.first <= region.last && region.last < calls_.size(), "the plan checkpoints calls ",
                   region.first, " to ", region.last, ", and the graph has ", calls_.size());
    NodeId last = calls_[region.last];
    std::vector<NodeId> inside;
    for (NodeId at = calls_[region.first]; at != graph_->node(last).next(); at = graph_->node(at).next()) {
      if (graph_->node(at).is_call()) inside.push_back(at);
    }
    std::vector<Value> inputs = boundary_of(*graph_, inside).inputs;
    for (const NodeId call : inside) {
      if (hands_on_its_operand(*graph_, graph_->node(call))) inputs.push_back({call});
    }
    for (const Value input : inputs) last = pass_through(input, region, last);
    enclose(*graph_, calls_[region.first], last);
  }

 private:
  // A region adds up its own gradients for an input before it meets those of later readers, which rounds differently.
  // If they read the input through the region, their gradient comes first, as it does without one.
  NodeId pass_through(Value input, CallRange region, NodeId last) {
    const MetaTensor tensor = graph_->metadata(input);
    std::vector<Use> later;
    std::size_t inside = 0;
    for (const Use use : graph_->node(input.node).uses()) {
      if (graph_->value_at(use) != input) continue;
      const std::size_t number = graph_->node(use.user).is_call() ? numbers_[to_index(use.user)] : calls_.size();
      if (number > region.last) later.push_back(use);
      if (number >= region.first && number <= region.last) ++inside;
    }
    const bool is_read_once = inside == 1 && graph_->node(input.node).is<GetAttr>();
    if (!tensor.requires_grad || later.empty() || is_read_once) return last;
    const auto at_the_end = graph_->inserting_after(last);
    const NodeId alias = graph_->add(CallFunction{}, ops::Alias{}, {input}, std::vector{tensor});
    numbers_.resize(graph_->id_limit(), region.last);
    for (const Use use : later) graph_->set_operand(use, Value{alias});
    return alias;
  }

  AnyGraph* graph_;
  std::vector<NodeId> calls_;
  std::vector<std::size_t> numbers_;
};

// `forward` with these regions in the place of its own.
inline AnyGraph with_checkpoints(AnyGraph forward, Checkpoints checkpoints) {
  require_metadata(forward);
  std::ranges::sort(checkpoints.regions, {},
                    [](CallRange region) { return std::pair(region.last, SIZE_MAX - region.first); });
  CheckpointWriter writer(forward);
  for (const CallRange region : checkpoints.regions) writer.add(region);

  return forward;
}

}  // namespace metafx::detail
