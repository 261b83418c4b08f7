#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <string_view>
#include <vector>

namespace metafx::detail {

// Whether `path` is the module `ancestor` or inside it.
constexpr bool is_within(std::string_view path, std::string_view ancestor) {
  if (ancestor.empty() || path == ancestor) return true;
  return path.starts_with(ancestor) && path[ancestor.size()] == '.';
}

constexpr std::string_view common_module(std::string_view a, std::string_view b) {
  while (!is_within(b, a)) a = before_last(a, ".");
  return a;
}

// Gives each call that has no module the innermost one that holds the placed nodes before and after it.
// So attention between `attn.qkv` and `attn.proj` goes to `attn`.
constexpr void fill_in_module_paths(AnyGraph& graph) {
  std::string_view previous;
  std::vector<NodeId> unplaced;
  for (const AnyNode node : graph.nodes()) {
    if (node.module().empty()) {
      if (node.is_call()) unplaced.push_back(node.id());
      continue;
    }
    const std::string_view common = common_module(previous, node.module());
    for (const NodeId id : unplaced) graph.set_module(id, common);
    unplaced.clear();
    previous = node.module();
  }
}

}  // namespace metafx::detail
