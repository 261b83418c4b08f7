#pragma once

#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <string>
#include <vector>

namespace metafx {

namespace detail {

// The regions that hold `node`, the outermost first.
constexpr std::vector<RegionId> regions_of(const AnyGraph& graph, AnyNode node) {
  std::vector<RegionId> regions;
  for (RegionId id = node.region(); id != RegionId::None; id = graph.region(id).parent) {
    regions.insert(regions.begin(), id);
  }
  return regions;
}

// The name of each region, by id: its kind, and its place among its siblings at each depth, such as
// `"checkpoint_0_1"`. A region without calls has an empty name.
inline std::vector<std::string> region_names(const AnyGraph& graph) {
  const std::size_t count = graph.regions().size();
  std::vector<std::string> places(count);
  std::vector<std::string> names(count);
  std::vector<int> children(count + 1);
  for (const AnyNode node : graph.nodes()) {
    std::size_t parent = count;
    for (const RegionId id : regions_of(graph, node)) {
      const auto index = static_cast<std::size_t>(id);
      if (places[index].empty()) {
        places[index] = concat(parent == count ? "" : places[parent], '_', children[parent]++);
        names[index] = concat(name_of(graph.region(id).kind), places[index]);
      }
      parent = index;
    }
  }
  return names;
}

}  // namespace detail

/// Makes a region of the calls from `first` to `last`, around the regions that lie between them.
constexpr RegionId enclose(AnyGraph& graph, NodeId first, NodeId last, RegionKind kind = RegionKind::Checkpoint) {
  std::vector<NodeId> calls;
  NodeId at = first;
  for (; at != NodeId::None && at != graph.node(last).next(); at = graph.node(at).next()) {
    if (graph.node(at).is_call()) calls.push_back(at);
  }
  require<GraphError>(!calls.empty() && calls.front() == first && calls.back() == last,
                      "a region needs two calls in order, not ", graph.node(first).name(), " and ",
                      graph.node(last).name());
  const RegionId parent = graph.region_between(graph.node(first).previous(), first);
  const RegionId after = graph.region_between(last, graph.node(last).next());
  const RegionId shared = graph.common_region(graph.node(first).region(), graph.node(last).region());
  const RegionId outer = graph.common_region(parent, after) == parent ? after : parent;
  require<GraphError>(graph.common_region(outer, shared) == outer, "a region from ", graph.node(first).name(), " to ",
                      graph.node(last).name(), " would overlap another without holding it");

  const RegionId added = graph.add_region({kind, outer});
  for (const NodeId id : calls) {
    RegionId inner = graph.node(id).region();
    if (inner == outer) {
      graph.set_region(id, added);
      continue;
    }
    while (inner != added && graph.region(inner).parent != outer) inner = graph.region(inner).parent;
    if (inner != added) graph.set_parent(inner, added);
  }
  return added;
}

}  // namespace metafx
