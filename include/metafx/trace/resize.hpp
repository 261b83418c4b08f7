#pragma once

// Compares traces of one model at different sizes, and carries edits over from one to another.

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/ops/view.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx::detail {

// LibTorch's C++ API leaves these out where they would do nothing, which depends on sizes.
inline bool is_optional_call(AnyNode node) {
  return node.is<ops::Contiguous>() || node.is<ops::Slice>() || node.is<ops::Alias>();
}

struct WiredCall {
  std::string call;
  // What it reads.
  std::vector<std::string> sources;

  friend bool operator==(const WiredCall&, const WiredCall&) = default;
};

// The calls of a graph and their wiring, without attributes, numbers and sizes.
inline std::vector<WiredCall> skeleton_of(const AnyGraph& graph) {
  std::vector<WiredCall> calls;
  std::vector<std::string> labels(graph.id_limit());
  const auto label_of = [&](const Operand& operand) {
    return operand.value() ? concat(labels[to_index(operand.value()->node)], '.', operand.value()->index)
                           : std::string();
  };
  for (const AnyNode node : graph.all_nodes()) {
    std::string& label = labels[to_index(node.id())];
    if (node.role()) {
      label = node.target();
    } else if (is_optional_call(node)) {
      label = labels[to_index(node.operands()[0].value()->node)];
    } else {
      label = concat(calls.size());
      WiredCall& call = calls.emplace_back(WiredCall{node.is<Output>() ? "the output" : node.target(), {}});
      for (const Operand& operand : node.operands()) call.sources.push_back(label_of(operand));
    }
  }
  return calls;
}

// Where `other` first takes another path than `base`, in words.
inline std::optional<std::string> first_divergence(const AnyGraph& base, const AnyGraph& other) {
  const std::vector<WiredCall> a = skeleton_of(base);
  const std::vector<WiredCall> b = skeleton_of(other);
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  if (in_a == a.end() || in_b == b.end()) return std::nullopt;
  if (in_a->call == in_b->call) return concat("gives ", in_a->call, " other operands");
  return concat("comes to ", in_b->call, " in the place of ", in_a->call);
}

inline bool has_same_arguments(AnyNode a, AnyNode b) {
  const auto same_number = [](const Operand& x, const Operand& y) { return x.number() == y.number(); };
  return have_same_op(a, b) && std::ranges::equal(a.operands(), b.operands(), same_number);
}

// `edited` came from `traced`. Returns it with the sizes that `retraced` has in its arguments, and stale metadata.
inline AnyGraph with_sizes_of(AnyGraph edited, const AnyGraph& traced, const AnyGraph& retraced) {
  constexpr const char* advice = ": trace and edit the model again for these sizes";
  require<Error>(!edited.annotations().has_sized_edits, "an edit of the graph depends on its sizes", advice);
  require<Error>(traced.id_limit() == retraced.id_limit() && traced.size() == retraced.size() &&
                     !first_divergence(traced, retraced),
                 "the graph has been edited, and at these sizes the model makes other calls", advice);
  for (const AnyNode before : traced.nodes()) {
    const NodeId id = before.id();
    require<Error>(retraced.contains(id), "the graph has been edited, and at these sizes the model makes other calls",
                   advice);
    const AnyNode after = retraced.node(id);
    if (has_same_arguments(before, after)) continue;
    // With more readers, it could now stand for a call that does not depend on the sizes.
    const bool is_intact = edited.contains(id) && has_same_arguments(before, edited.node(id)) &&
                           edited.node(id).uses().size() <= before.uses().size();
    require<Error>(is_intact, "node ", before.name(), " depends on the inputs' sizes, and has been edited", advice);
    edited.set_op(id, after.op(), after.body());
    for (std::uint32_t position = 0; position < after.operands().size(); ++position) {
      if (after.operands()[position].number()) edited.set_operand({id, position}, after.operands()[position]);
    }
  }
  edited.annotations().input_shapes = retraced.annotations().input_shapes;
  return edited;
}

}  // namespace metafx::detail
