#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/node_table.hpp>
#include <metafx/ops/zero_tensor.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

/// What a storage is for.
enum class MemoryKind : std::uint8_t { Parameter, Buffer, Input, Gradient, Saved, Temporary, OptimizerState, Cache };

/// The kind in lower case, such as `"optimizer_state"`.
constexpr std::string_view name_of(MemoryKind kind) {
  constexpr std::array names{"parameter", "buffer",    "input",           "gradient",
                             "saved",     "temporary", "optimizer_state", "cache"};
  return names[static_cast<std::size_t>(kind)];
}

/// Bytes by what they are for.
struct MemoryBreakdown {
  Int parameters = 0;
  /// Buffers and constants.
  Int buffers = 0;
  Int inputs = 0;
  /// The gradients that the step leaves behind.
  Int gradients = 0;
  /// What autograd keeps from forward for backward.
  Int saved_activations = 0;
  /// What is of no other kind, such as results that backward does not need.
  Int temporaries = 0;
  /// The optimizer's state, with the master weights.
  Int optimizer_state = 0;
  /// In serving, what one pass leaves to the next.
  Int kv_cache = 0;

  constexpr Int& operator[](MemoryKind kind) {
    switch (kind) {
      case MemoryKind::Parameter: return parameters;
      case MemoryKind::Buffer: return buffers;
      case MemoryKind::Input: return inputs;
      case MemoryKind::Gradient: return gradients;
      case MemoryKind::Saved: return saved_activations;
      case MemoryKind::OptimizerState: return optimizer_state;
      case MemoryKind::Cache: return kv_cache;
      default: return temporaries;
    }
  }

  friend constexpr bool operator==(const MemoryBreakdown&, const MemoryBreakdown&) = default;
};

namespace detail {

// The life of one storage, in positions of the graph's order of nodes.
struct Lifetime {
  // The first value in the storage. It has no node if the graph does not use this storage id.
  Value value{};
  Int bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
  MemoryKind kind = MemoryKind::Temporary;
  // The size of a zero tensor's storage, which takes no memory.
  Int unallocated_bytes = 0;
};

}  // namespace detail

/// When each storage of a graph is alive. One lives from the node that makes it to the last that reads any view
/// of it, or as long as the traced program held it. Inputs, attributes and results live to the end.
class Liveness {
 public:
  constexpr explicit Liveness(const AnyGraph& graph) : positions_(graph), lifetimes_(graph.storage_limit()) {
    detail::require_metadata(graph);
    std::size_t position = 0;
    for (const AnyNode node : graph.all_nodes()) note_node(graph, node, position++);
    note_annotations(graph);
    add_up(graph);
  }

  /// The lifetimes, indexed by storage id.
  [[nodiscard]] constexpr std::span<const detail::Lifetime> lifetimes() const { return lifetimes_; }

  /// The bytes alive when `node` has made its results and not yet let go of its operands.
  [[nodiscard]] constexpr Int live_bytes(const AnyNode& node) const { return live_bytes_[positions_[node]]; }

  /// What those bytes are for.
  [[nodiscard]] constexpr MemoryBreakdown breakdown(const AnyNode& node) const {
    const std::size_t position = positions_[node];
    MemoryBreakdown bytes;
    for (const detail::Lifetime& life : lifetimes_) {
      if (life.first <= position && position <= life.last) bytes[life.kind] += life.bytes;
    }
    return bytes;
  }

  /// The most bytes alive between two kernels. A kernel's own scratch space comes on top.
  [[nodiscard]] constexpr Int peak_bytes() const { return peak_bytes_; }
  /// The first call at which the peak is reached, or the first node if the graph has no call.
  [[nodiscard]] constexpr NodeId peak_node() const { return peak_node_; }

  /// The bytes of all storages of one kind, alive together or not.
  [[nodiscard]] constexpr Int total_bytes(MemoryKind kind) const {
    Int bytes = 0;
    for (const detail::Lifetime& life : lifetimes_)
      bytes = detail::checked_add(bytes, life.kind == kind ? life.bytes + life.unallocated_bytes : 0);
    return bytes;
  }

 private:
  constexpr detail::Lifetime& lifetime_of(const AnyGraph& graph, Value value) {
    return lifetimes_[static_cast<std::size_t>(graph.node(value.node).output(value.index).storage)];
  }

  static constexpr MemoryKind kind_of(Role role) {
    switch (role) {
      case Role::Input: return MemoryKind::Input;
      case Role::Parameter: return MemoryKind::Parameter;
      case Role::Gradient: return MemoryKind::Gradient;
      case Role::OptimizerState: return MemoryKind::OptimizerState;
      case Role::Cache: return MemoryKind::Cache;
      default: return MemoryKind::Buffer;
    }
  }

  constexpr void note_node(const AnyGraph& graph, AnyNode node, std::size_t position) {
    positions_[node] = position;
    for (const Operand& operand : node.operands()) {
      const auto value = operand.value();
      if (!value) continue;
      detail::Lifetime& life = lifetime_of(graph, *value);
      life.last = std::max(life.last, position);
      const bool is_gradient = node.is<Output>() && graph.node(value->node).phase() == Phase::Backward;
      if (is_gradient && life.kind == MemoryKind::Temporary) life.kind = MemoryKind::Gradient;
    }
    for (std::uint32_t index = 0; index < node.outputs().size(); ++index) {
      detail::Lifetime& life = lifetime_of(graph, node.value(index));
      if (!node.output(index).defined() || life.value.node != NodeId::None) continue;
      life = {node.value(index), node.output(index).storage_bytes, position, position};
      if (node.is<ops::ZeroTensor>()) life.unallocated_bytes = std::exchange(life.bytes, 0);
      if (const auto role = node.role()) life = {life.value, life.bytes, 0, graph.size() - 1, kind_of(*role)};
    }
  }

  constexpr void note_annotations(const AnyGraph& graph) {
    for (const detail::Hold& hold : graph.annotations().holds) {
      const NodeId until = graph.surviving(hold.until);
      if (!graph.contains(hold.value.node) || until == NodeId::None) continue;
      detail::Lifetime& life = lifetime_of(graph, hold.value);
      life.last = std::max(life.last, positions_[graph.node(until)]);
    }
    for (const detail::Stay& stay : graph.annotations().stays) {
      detail::Lifetime& life = lifetime_of(graph, stay.value);
      life.kind = kind_of(stay.role);
      if (stay.from != NodeId::None) life.first = positions_[graph.node(stay.from)] + 1;
      if (stay.until != NodeId::None) life.last = positions_[graph.node(stay.until)];
    }
    for (const detail::Save& save : graph.annotations().saves) {
      if (!graph.contains(save.value.node)) continue;
      detail::Lifetime& life = lifetime_of(graph, save.value);
      if (life.kind == MemoryKind::Temporary) life.kind = MemoryKind::Saved;
    }
  }

  constexpr void add_up(const AnyGraph& graph) {
    std::vector<Int> changes(graph.size() + 1);
    for (const detail::Lifetime& life : lifetimes_) {
      if (life.bytes == 0) continue;
      changes[life.first] = detail::checked_add(changes[life.first], life.bytes);
      changes[life.last + 1] = detail::checked_sub(changes[life.last + 1], life.bytes);
    }
    Int live = 0;
    for (const AnyNode node : graph.all_nodes()) {
      live = detail::checked_add(live, changes[live_bytes_.size()]);
      live_bytes_.push_back(live);
      const bool is_first = peak_node_ == NodeId::None;
      if (is_first || live > peak_bytes_ ||
          (live == peak_bytes_ && node.is_call() && !graph.node(peak_node_).is_call())) {
        peak_bytes_ = live;
        peak_node_ = node.id();
      }
    }
  }

  detail::NodeTable<std::size_t> positions_;
  std::vector<detail::Lifetime> lifetimes_;
  std::vector<Int> live_bytes_;
  Int peak_bytes_ = 0;
  NodeId peak_node_ = NodeId::None;
};

}  // namespace metafx
