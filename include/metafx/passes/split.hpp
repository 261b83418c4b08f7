#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <metafx/analysis/cost.hpp>
#include <metafx/ir/copy.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/rewrite/aliases.hpp>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace metafx {

/// One part of a split graph. The first takes the graph's inputs, each later one the results of the one before, and the
/// last gives the graph's results.
template <class Ops = DefaultOps>
struct Stage {
  Graph<Ops> graph;
  /// The bytes of the tensors that it hands to the next stage: none for the last, or where shapes are not known.
  std::optional<Int> cut_bytes{};
};

/// What `split_module` evens out.
enum class Balance : std::uint8_t {
  Flops,
  Memory,  ///< Parameters and activations.
};

namespace detail {

// The stage of each call, numbered from 0 without gaps.
using Assignment = std::map<NodeId, std::size_t>;

// Stages may reorder calls, but none that has an effect may pass another call.
inline void check_order(const AnyGraph& graph, const Assignment& stages) {
  std::size_t latest = 0;
  std::size_t latest_with_effect = 0;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is_call()) continue;
    const std::size_t stage = stages.at(node.id());
    for (const Operand& operand : node.operands()) {
      const auto source = operand.value() ? stages.find(operand.value()->node) : stages.end();
      if (source == stages.end() || source->second <= stage) continue;
      fail<GraphError>("node ", node.name(), " reads ", graph.node(source->first).name(),
                       ", which is in a later stage");
    }
    require<GraphError>(stage >= (is_pure(node) ? latest_with_effect : latest), "the stage of node ", node.name(),
                        " would change the order of calls that write or draw random numbers");
    latest = std::max(latest, stage);
    if (!is_pure(node)) latest_with_effect = stage;
  }
}

// The values that are alive after each stage but the last.
inline std::vector<std::vector<Value>> crossing_values(const AnyGraph& graph, const Assignment& stages,
                                                       std::size_t count) {
  std::vector<std::vector<Value>> cuts(count - 1);
  for (const AnyNode node : graph.nodes()) {
    if (node.is<GetAttr>()) continue;
    std::map<std::uint32_t, std::size_t> last_reader;
    for (const Use use : node.uses()) {
      std::size_t& last = last_reader[graph.value_at(use).index];
      last = std::max(last, stages.contains(use.user) ? stages.at(use.user) : count - 1);
    }
    for (const auto& [index, last] : last_reader) {
      for (std::size_t cut = node.is_call() ? stages.at(node.id()) : 0; cut < last; ++cut)
        cuts[cut].push_back(node.value(index));
    }
  }
  return cuts;
}

template <class Ops>
std::vector<Stage<Ops>> split(const AnyGraph& graph, const Assignment& stages, std::size_t count) {
  verify(graph);
  check_order(graph, stages);
  const std::vector<std::vector<Value>> cuts = crossing_values(graph, stages, count);
  std::vector<Stage<Ops>> parts(count);
  std::vector<GraphCopier> copiers;
  for (std::size_t stage = 0; stage < count; ++stage) {
    GraphCopier& copier = copiers.emplace_back(graph, parts[stage].graph);
    if (stage > 0) {
      for (const Value input : cuts[stage - 1]) copier.add_input(input);
    }
  }
  for (const AnyNode node : graph.nodes()) {
    if (node.is<Placeholder>()) copiers.front().copy(node);
    if (node.is_call()) copiers[stages.at(node.id())].copy(node);
  }
  for (std::size_t stage = 0; stage < count; ++stage) {
    AnyGraph& part = parts[stage].graph;
    const bool is_last = stage + 1 == count;
    const std::span<const Operand> results = graph.results();
    part.output(copiers[stage][is_last ? std::vector<Operand>(results.begin(), results.end())
                                       : std::vector<Operand>(cuts[stage].begin(), cuts[stage].end())]);
    part.annotations().modules = graph.annotations().modules;
    part.annotations().lost_gradients = graph.annotations().lost_gradients;
    part.annotations().ops_without_rule = graph.annotations().ops_without_rule;
    part.annotations().upper_bound = graph.annotations().upper_bound;
    part.annotations().assumptions = graph.annotations().assumptions;
    if (is_last) part.annotations().result_paths = graph.annotations().result_paths;
    if (!graph.has_metadata()) continue;
    if (!graph.annotations().input_shapes.empty()) fix_input_shapes(part);
    if (is_last) continue;
    Int& bytes = parts[stage].cut_bytes.emplace();
    for (const Value value : cuts[stage]) bytes = checked_add(bytes, graph.metadata(value).nbytes());
  }
  return parts;
}

// The calls in runs that no cut may part: a region is one, and any other call its own.
struct Block {
  std::vector<NodeId> calls;
  Count weight;
};

inline std::vector<Block> blocks_of(const AnyGraph& graph, const auto& weight_of) {
  std::vector<Block> blocks;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is_call()) continue;
    if (graph.region_between(node.previous(), node.id()) == RegionId::None) blocks.emplace_back();
    blocks.back().calls.push_back(node.id());
    blocks.back().weight += weight_of(node);
  }
  return blocks;
}

// Fills `count` stages in turn with up to `limit` each, and leaves none empty. The last takes whatever is left.
inline std::pair<Assignment, bool> fill_stages(std::span<const Block> blocks, std::size_t count, Count limit) {
  Assignment stages;
  std::size_t stage = 0;
  Count weight;
  bool fits = true;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const bool is_needed_later = blocks.size() - i < count - stage;
    if (i > 0 && stage + 1 < count && (is_needed_later || weight + blocks[i].weight > limit)) {
      ++stage;
      weight = 0;
    }
    weight += blocks[i].weight;
    fits = fits && weight <= limit;
    for (const NodeId id : blocks[i].calls) stages.emplace_hint(stages.end(), id, stage);
  }
  return {std::move(stages), fits};
}

// The bytes of the storages that a call is the first to make or, if they are attributes, to read.
inline auto memory_weight(const AnyGraph& graph) {
  return [&graph, seen = std::make_shared<std::set<StorageId>>()](AnyNode node) {
    std::vector<MetaTensor> tensors(node.outputs().begin(), node.outputs().end());
    for (const Operand& operand : node.operands()) tensors.push_back(graph.metadata(operand));
    Count bytes;
    for (const MetaTensor& tensor : tensors) bytes += seen->insert(tensor.storage).second ? tensor.storage_bytes : 0;
    return bytes;
  };
}

}  // namespace detail

/// Splits a graph by `partition(node)`, a number for each call. Stages come in the order of those numbers. That may
/// reorder calls, but moving one past a call that writes or draws random numbers is a `GraphError`.
template <class Ops, std::invocable<Node<Ops>> Partition>
std::vector<Stage<Ops>> split_module(const Graph<Ops>& graph, Partition partition) {
  std::map<Int, std::vector<NodeId>> groups;
  for (const Node<Ops> node : graph.nodes()) {
    if (node.is_call()) groups[static_cast<Int>(partition(node))].push_back(node.id());
  }
  detail::Assignment stages;
  std::size_t count = 0;
  for (const auto& group : groups) {
    for (const NodeId id : group.second) stages[id] = count;
    ++count;
  }
  return detail::split<Ops>(graph, stages, std::max<std::size_t>(count, 1));
}

/// Cuts a graph into `count` stages, outside its regions, so that the heaviest by `weight_of(node)` is as light as can
/// be.
template <class Ops, std::invocable<AnyNode> Weight>
std::vector<Stage<Ops>> split_module(const Graph<Ops>& graph, std::size_t count, const Weight& weight_of) {
  const std::vector<detail::Block> blocks = detail::blocks_of(graph, weight_of);
  require<Error>(count >= 1 && count <= blocks.size(), "a graph with ", blocks.size(),
                 " calls and regions cannot be cut into ", count, " stages");
  Count low;
  Count high;
  for (const detail::Block& block : blocks) high += block.weight;
  while (low < high) {
    const Count middle = (low + high) / 2;
    if (detail::fill_stages(blocks, count, middle).second) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return detail::split<Ops>(graph, detail::fill_stages(blocks, count, high).first, count);
}

/// Cuts a graph into `count` stages of even forward FLOPs, or of even bytes of parameters and results.
template <class Ops>
std::vector<Stage<Ops>> split_module(const Graph<Ops>& graph, std::size_t count, Balance balance = Balance::Flops) {
  detail::require_metadata(graph);
  if (balance == Balance::Memory) return split_module(graph, count, detail::memory_weight(graph));
  const auto costs = node_costs(graph);
  return split_module(graph, count, [&](AnyNode node) {
    const std::optional<Cost>& cost = costs[node];
    if (!cost) detail::fail("the cost of ", node.place(), " is unknown: split its GraphModule, or pass a weight");
    return cost->flops;
  });
}

}  // namespace metafx
