#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/rewrite/rewriter.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace metafx {
namespace detail {

struct EliminateDeadCode {
  bool operator()(AnyGraph& graph) const {
    Rewriter rewriter(graph);
    for (const AnyNode node : graph.all_nodes()) rewriter.erase_if_dead(node);
    return rewriter.finish();
  }
};

struct EliminateCommonSubexpressions {
  bool operator()(AnyGraph& graph) const {
    const bool had_metadata = graph.has_metadata();
    const bool has_merged_attributes = merge_attributes(graph);
    if (had_metadata && has_merged_attributes) refresh_metadata(graph);

    Rewriter rewriter(graph);
    std::unordered_map<std::uint64_t, NodeId> latest;
    for (const AnyNode node : graph.nodes()) {
      if (!is_pure(node) || node.uses().empty()) continue;
      const std::uint64_t hash =
          hash_call(node.op(), node.mode(), node.operands(), [](NodeId id) { return to_index(id); });
      NodeId& earlier = latest.try_emplace(hash, node.id()).first->second;
      const bool is_repeat = earlier != node.id() && graph.contains(earlier) && is_same_call(graph.node(earlier), node);
      if (!is_repeat || !rewriter.can_move(graph.node(earlier), node) || !reuse(rewriter, earlier, node))
        earlier = node.id();
    }
    return rewriter.finish() || has_merged_attributes;
  }

 private:
  static bool merge_attributes(AnyGraph& graph) {
    std::map<std::string, NodeId> first;
    const std::size_t size = graph.size();
    for (const AnyNode node : graph.all_nodes()) {
      if (!node.is<GetAttr>()) continue;
      const auto [known, is_new] = first.try_emplace(node.target(), node.id());
      if (is_new) continue;
      graph.replace_all_uses(node.value(), Value{known->second});
      graph.erase(node.id());
    }
    return graph.size() != size;
  }

  static bool is_same_call(AnyNode a, AnyNode b) {
    return have_same_op(a, b) && std::ranges::equal(a.operands(), b.operands());
  }

  static bool reuse(Rewriter& rewriter, NodeId earlier, AnyNode repeat) {
    return rewriter.replace(repeat, [&](ProxyTracer& tracer) {
      std::vector<Proxy> results;
      for (const Use use : repeat.uses()) {
        const std::uint32_t index = rewriter.graph().value_at(use).index;
        while (results.size() <= index)
          results.push_back(tracer.proxy(Value{earlier, static_cast<std::uint32_t>(results.size())}));
      }
      return results;
    });
  }
};

}  // namespace detail

/// A pass that erases what no result depends on. Calls that write, draw random numbers or are opaque stay.
inline constexpr detail::EliminateDeadCode eliminate_dead_code;

/// A pass that computes a repeated call once, within a region and where no write could tell.
inline constexpr detail::EliminateCommonSubexpressions eliminate_common_subexpressions;

}  // namespace metafx
