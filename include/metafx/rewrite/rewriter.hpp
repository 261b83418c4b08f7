#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/reshape.hpp>
#include <metafx/ops/view.hpp>
#include <metafx/rewrite/aliases.hpp>
#include <metafx/rewrite/refresh.hpp>
#include <metafx/trace/proxy_tracer.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace metafx {

/// Edits a graph without changing what it computes. An edit that mutation, aliasing, randomness or a region would make
/// wrong is declined, and leaves the graph as it was. While it lives, every edit must go through it.
class Rewriter {
 public:
  explicit Rewriter(AnyGraph& graph) : graph_(&graph), aliases_(graph), had_metadata_(graph.has_metadata()) {}

  [[nodiscard]] const AnyGraph& graph() const { return *graph_; }

  /// Replaces the results of the call `root` by what `build` returns, a `Proxy` or a range of them. It is given a
  /// `ProxyTracer` whose calls go before `root`, with its module, mode and region. `absorbed` are earlier calls whose
  /// work it does again there. Returns whether the graph was changed.
  template <std::invocable<ProxyTracer&> Build>
  bool replace(AnyNode root, const Build& build, std::span<const NodeId> absorbed = {}) {
    if (!detail::is_pure(root) ||
        !std::ranges::all_of(absorbed, [&](NodeId id) { return can_move(graph_->node(id), root); })) {
      return false;
    }
    const std::size_t first_new = graph_->id_limit();
    bool is_accepted = false;
    std::vector<Operand> replacements;
    try {
      const auto scope = graph_->inserting_before(root.id());
      ProxyTracer tracer(*graph_, {.module = root.module(),
                                   .mode = root.mode(),
                                   .phase = root.phase(),
                                   .origin = root.origin(),
                                   .region = root.region()});
      detail::append_operands(replacements, build(tracer));
      for (const NodeId id : added_since(first_new)) aliases_.add(graph_->node(id), aliases_.time_of(root.id()));
      is_accepted = accepts(root, replacements, first_new);
      if (is_accepted && tracer.has_read_sizes()) {
        detail::fix_input_shapes(*graph_);
        graph_->annotations().has_sized_edits = true;
      }
    } catch (...) {
      discard(first_new);
      throw;
    }
    is_accepted ? commit(root, replacements, first_new) : discard(first_new);
    return is_accepted;
  }

  /// Replaces a call of one result by a value that the graph has already.
  bool replace(AnyNode root, Value value) {
    return replace(root, [&](ProxyTracer& tracer) { return tracer.proxy(value); });
  }

  /// Erases a node if nothing reads it and it has no effect, and likewise those that only it read.
  bool erase_if_dead(AnyNode node) {
    bool is_erased = false;
    for (std::vector<NodeId> waiting{node.id()}; !waiting.empty();) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (!graph_->contains(id) || !is_dead(graph_->node(id))) continue;
      for (const Operand& operand : graph_->node(id).operands()) {
        if (const auto value = operand.value()) waiting.push_back(value->node);
      }
      graph_->erase(id);
      has_changed_ = is_erased = true;
    }
    return is_erased;
  }

  /// Whether the call `node` would give the same if it ran in the place of the later call `to`.
  bool can_move(AnyNode node, AnyNode to) {
    return node.region() == to.region() && node.mode() == to.mode() && node.phase() == to.phase() &&
           is_unchanged(node, to);
  }

  /// Whether a call has no effect, and neither its operands nor its results are written before `later` runs.
  bool is_unchanged(AnyNode node, AnyNode later) {
    const auto is_stable = [&](NodeId id) {
      return !aliases_.is_written(id, aliases_.time_of(node.id()), aliases_.time_of(later.id()));
    };
    return detail::is_pure(node) && is_stable(node.id()) &&
           std::ranges::all_of(node.operands(), [&](const Operand& operand) {
             return !operand.value() || is_stable(operand.value()->node);
           });
  }

  /// Whether the graph may write the memory of the node's results.
  bool is_ever_written(AnyNode node) { return aliases_.is_written(node.id()); }

  /// Brings the metadata up to date, and returns whether the graph was changed.
  bool finish() {
    if (had_metadata_ && !graph_->has_metadata()) detail::refresh_metadata(*graph_);
    return has_changed_;
  }

 private:
  // A call without results is an assertion.
  static bool is_dead(AnyNode node) {
    if (!node.uses().empty()) return false;
    const bool is_check = node.op().is_typed() && detail::info_of(node.op()).is_check;
    return node.is<GetAttr>() || (detail::is_pure(node) && !is_check);
  }

  [[nodiscard]] std::vector<NodeId> added_since(std::size_t first_new) const {
    std::vector<NodeId> ids;
    for (std::size_t id = first_new; id < graph_->id_limit(); ++id) ids.push_back(static_cast<NodeId>(id));
    return ids;
  }

  bool accepts(AnyNode root, std::span<const Operand> replacements, std::size_t first_new) {
    for (const NodeId id : added_since(first_new)) {
      if (graph_->node(id).is_call() && !detail::is_pure(graph_->node(id))) return false;
    }
    return !replacements.empty() && std::ranges::all_of(root.uses(), [&](Use use) {
      const Value old = graph_->value_at(use);
      require<GraphError>(old.index < replacements.size() && replacements[old.index].value(), root.place(),
                          ": the replacement has no tensor for result ", old.index);
      const Value replacement = *replacements[old.index].value();
      require<GraphError>(detail::to_index(replacement.node) >= first_new ||
                              aliases_.time_of(replacement.node) <= aliases_.time_of(root.id()),
                          root.place(), ": its replacement ", graph_->node(replacement.node).name(), " comes after it");
      return replacement.node != root.id() && keeps_layout(old, replacement) &&
             keeps_aliasing(root, replacement.node, first_new);
    });
  }

  [[nodiscard]] bool keeps_layout(Value old, Value replacement) const {
    if (!graph_->node(old.node).has_metadata() || !graph_->node(replacement.node).has_metadata()) return true;
    const MetaTensor before = graph_->metadata(old);
    const MetaTensor after = graph_->metadata(replacement);
    if (before.sizes != after.sizes || before.dtype != after.dtype) return false;
    const bool is_alike =
        before.strides == after.strides || (before.is_contiguous() && after.is_contiguous() &&
                                            before.suggest_memory_format() == after.suggest_memory_format());
    return (is_alike && before.storage_offset == after.storage_offset) || !layout_matters(old.node, is_alike);
  }

  // Layouts carry over from operands to results, so any later call may be the one that minds.
  [[nodiscard]] bool layout_matters(NodeId from, bool has_same_strides) const {
    std::set<NodeId> seen;
    for (std::vector<NodeId> waiting{from}; !waiting.empty();) {
      const AnyNode node = graph_->node(waiting.back());
      waiting.pop_back();
      for (const Use use : node.uses()) {
        if (!seen.insert(use.user).second) continue;
        const AnyNode user = graph_->node(use.user);
        if (user.is<ops::AsStrided>() || (!has_same_strides && minds_strides(user))) return true;
        waiting.push_back(use.user);
      }
    }
    return false;
  }

  // A view can fail; a write may or may not reach a reshaped tensor; and random numbers are drawn in memory's order.
  static bool minds_strides(AnyNode node) {
    return node.is<ops::View>() || node.is<ops::ViewAs>() || node.is<ops::UnsafeView>() ||
           node.is<ops::ReshapeAlias>() || node.is<ops::ViewDType>() || node.is<ops::ViewAsComplex>() ||
           node.is<ops::AssertTensorMetadata>() || (node.is_call() && !detail::is_pure(node));
  }

  // One fresh tensor for another is always safe. Where either shares memory, a later write could tell them apart, and
  // so could the caller, if a result became an input or another result.
  bool keeps_aliasing(AnyNode root, NodeId replacement, std::size_t first_new) {
    if (!root.op().effects().may_alias && is_fresh(replacement, first_new)) return true;
    const std::size_t now = aliases_.time_of(root.id());
    if (aliases_.is_written(root.id(), now) || aliases_.is_written(replacement, now)) return false;
    return aliases_.may_alias(root.id(), replacement) || !aliases_.is_returned(root.id()) ||
           !aliases_.escapes(replacement);
  }

  [[nodiscard]] bool is_fresh(NodeId id, std::size_t first_new) const {
    while (detail::to_index(id) >= first_new && graph_->node(id).is_call()) {
      const AnyNode node = graph_->node(id);
      if (!node.op().effects().may_alias) return true;
      id = node.operands()[0].value()->node;
    }
    return false;
  }

  void discard(std::size_t first_new) {
    for (std::size_t id = graph_->id_limit(); id-- > first_new;) graph_->erase(static_cast<NodeId>(id));
  }

  void commit(AnyNode root, std::span<const Operand> replacements, std::size_t first_new) {
    for (std::uint32_t index = 0; index < replacements.size(); ++index) {
      const auto value = replacements[index].value();
      if (!value) continue;
      graph_->replace_all_uses(root.value(index), *value);
      aliases_.merge(root.id(), value->node);
    }
    const std::string name(root.name());
    const std::string op = root.op().name();
    const bool is_named_for_op = !root.is<CallModule>() || name == op;
    erase_if_dead(root);
    has_changed_ = true;
    for (const NodeId id : added_since(first_new)) {
      if (is_named_for_op && graph_->contains(id) && graph_->node(id).op().name() == op)
        return graph_->rename(id, name);
    }
  }

  AnyGraph* graph_;
  detail::Aliases aliases_;
  bool had_metadata_;
  bool has_changed_ = false;
};

}  // namespace metafx
