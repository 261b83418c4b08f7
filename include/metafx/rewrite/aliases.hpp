#pragma once

// Which values may share memory, and where that memory is written. It goes by the ops' effects, not by shapes, so it
// holds for any inputs.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <set>
#include <string>
#include <vector>

namespace metafx::detail {

// Whether running the call does nothing but give its results.
inline bool is_pure(AnyNode node) {
  if (!node.is_call() || node.op().effects().random || node.op().effects().ordered) return false;
  for (std::size_t position = 0; position < node.operands().size(); ++position) {
    if (node.operands()[position].value() && writes_operand(node, position)) return false;
  }
  return true;
}

// Whether the call works in place on a tensor that nothing else sees, and so might as well make a new one.
inline bool overwrites_a_temporary(const AnyGraph& graph, AnyNode node) {
  const auto is_in_place = [](AnyNode call) {
    const bool writes_first = call.op().is_typed() && info_of(call.op()).write_back != nullptr &&
                              !info_of(call.op()).writes_last_operand && call.operands()[0].value();
    return writes_first && call.op().effects() == Effects{.writes = 1, .may_alias = true};
  };
  if (!is_in_place(node)) return false;
  for (;;) {
    node = graph.node(node.operands()[0].value()->node);
    if (!node.is_call() || node.uses().size() != 1) return false;
    if (!is_in_place(node)) return !node.op().effects().may_alias;
  }
}

class Aliases {
 public:
  explicit Aliases(const AnyGraph& graph) : graph_(&graph) {
    std::map<std::string, NodeId> by_path;
    std::map<StorageId, NodeId> by_storage;
    std::size_t time = 0;
    for (const AnyNode node : graph.all_nodes()) {
      add(node, time++);
      if (node.is<GetAttr>()) merge(by_path.try_emplace(node.target(), node.id()).first->second, node.id());
      if (node.role() && node.has_metadata())
        merge(by_storage.try_emplace(node.output().storage, node.id()).first->second, node.id());
    }
  }

  // Notes a node that runs at `time`.
  void add(AnyNode node, std::size_t time) {
    entries_.resize(std::max(entries_.size(), graph_->id_limit()));
    entry(node.id()) = {.parent = node.id(), .time = time, .has_source = node.role().has_value()};
    const bool may_alias = node.op().effects().may_alias;
    for (std::size_t position = 0; position < node.operands().size(); ++position) {
      const auto value = node.operands()[position].value();
      if (!value) continue;
      if (node.is<Output>()) group(value->node).is_returned = true;
      if (node.is_call() && writes_operand(node, position)) group(value->node).writes.insert(time);
      if (may_alias && (position == 0 || !node.op().is_typed())) merge(value->node, node.id());
    }
  }

  void merge(NodeId a, NodeId b) {
    a = root(a);
    b = root(b);
    if (a == b) return;
    if (entry(a).writes.size() < entry(b).writes.size()) std::swap(a, b);
    entry(b).parent = a;
    entry(a).writes.merge(entry(b).writes);
    entry(a).has_source = entry(a).has_source || entry(b).has_source;
    entry(a).is_returned = entry(a).is_returned || entry(b).is_returned;
  }

  // Whether the call `id` counts as a write to its own result.
  void set_writes(NodeId id, bool writes) {
    if (writes) {
      group(id).writes.insert(time_of(id));
    } else {
      group(id).writes.erase(time_of(id));
    }
  }

  std::size_t time_of(NodeId id) { return entry(id).time; }
  bool may_alias(NodeId a, NodeId b) { return root(a) == root(b); }
  bool is_returned(NodeId id) { return group(id).is_returned; }
  // Whether the memory can be reached from outside the graph.
  bool escapes(NodeId id) { return group(id).is_returned || group(id).has_source; }

  // Whether the memory of `id` may be written at a time from `first` to `last`.
  bool is_written(NodeId id, std::size_t first = 0, std::size_t last = SIZE_MAX) {
    const std::set<std::size_t>& writes = group(id).writes;
    const auto found = writes.lower_bound(first);
    return found != writes.end() && *found <= last;
  }

 private:
  // All but `parent` and `time` are kept for the root of a group.
  struct Entry {
    NodeId parent = NodeId::None;
    std::size_t time = 0;
    std::set<std::size_t> writes{};
    bool has_source = false;
    bool is_returned = false;
  };

  Entry& entry(NodeId id) { return entries_[to_index(id)]; }
  Entry& group(NodeId id) { return entry(root(id)); }

  NodeId root(NodeId id) {
    while (entry(id).parent != id) id = entry(id).parent = entry(entry(id).parent).parent;
    return id;
  }

  const AnyGraph* graph_;
  std::vector<Entry> entries_;
};

}  // namespace metafx::detail
