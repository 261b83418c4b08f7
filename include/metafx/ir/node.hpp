#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <metafx/ir/body.hpp>
#include <metafx/ir/node_kind.hpp>
#include <metafx/ir/region.hpp>
#include <metafx/ir/value.hpp>
#include <metafx/op/any_op.hpp>
#include <metafx/op/visit.hpp>
#include <metafx/support/name_table.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

/// What can be said of a new node besides what it computes. It is the last argument of a call.
struct NodeOptions {
  /// Made unique and a valid identifier. By default it comes from the target.
  std::string_view name{};
  /// The path of the innermost module that makes the call. The root's is empty.
  std::string_view module{};
  /// Whether gradients and autocast are on for the call.
  Mode mode{};
  /// The part of the step that the node belongs to.
  Phase phase = Phase::Forward;
  /// In a joint graph, the node of the forward graph that caused this kernel.
  NodeId origin = NodeId::None;
  /// By default a call joins the region that holds the calls on both sides of it.
  RegionId region = RegionId::None;
  /// The calls that the node stands for, which are copied.
  const Body* body = nullptr;
  /// Where the program made the call, such as `"model.py:12"`.
  std::string_view source{};
};

namespace detail {

struct NodeData {
  // Its target is held apart, as an id, so that a graph can be copied.
  NodeKind kind{};
  NameId target{};
  NameId name{};
  NameId module{};
  NameId source{};
  AnyOp op{};
  std::vector<Operand> operands{};
  std::vector<Use> uses{};
  std::vector<MetaTensor> outputs{};
  // One or none, since few nodes have any.
  std::vector<Body> body{};
  RegionId region = RegionId::None;
  NodeId previous = NodeId::None;
  NodeId next = NodeId::None;
  NodeId origin = NodeId::None;
  Mode mode{};
  Phase phase = Phase::Forward;
  bool has_metadata = false;
  bool erased = false;
};

constexpr std::vector<Body> boxed(const Body* body) {
  return body != nullptr && !body->calls.empty() ? std::vector<Body>(1, *body) : std::vector<Body>();
}

struct GraphData {
  std::vector<NodeData> nodes;
  NameTable names;
  // A hash of every edit so far: equal for copies, and almost surely different otherwise.
  std::uint64_t revision = hash_seed;
};

// The target of a kind that has one, and otherwise `fallback`.
constexpr std::string_view& target_of(NodeKind& kind, std::string_view& fallback) {
  if (auto* placeholder = std::get_if<Placeholder>(&kind)) return placeholder->target;
  if (auto* attribute = std::get_if<GetAttr>(&kind)) return attribute->target;
  if (auto* layer = std::get_if<CallModule>(&kind)) return layer->target;
  return fallback;
}

// Whether `path` is the module `ancestor` or inside it.
constexpr bool is_within(std::string_view path, std::string_view ancestor) {
  if (ancestor.empty() || path == ancestor) return true;
  return path.starts_with(ancestor) && path[ancestor.size()] == '.';
}

// Whether `node` is an attribute that only the layers that own it read.
constexpr bool is_layer_state(const GraphData& graph, const NodeData& node) {
  if (!std::holds_alternative<GetAttr>(node.kind) || node.uses.empty()) return false;
  return std::ranges::all_of(node.uses, [&](Use use) {
    const NodeData& user = graph.nodes[to_index(use.user)];
    return std::holds_alternative<CallModule>(user.kind) &&
           is_within(graph.names[node.target], graph.names[user.target]);
  });
}

// "layer3.0.conv1 (conv2d)": how errors name a node.
inline std::string place_of(std::string_view module, std::string_view name, std::string_view op) {
  if (module.empty()) return name == op || op.empty() ? std::string(name) : concat(name, " (", op, ")");
  return concat(module, " (", op.empty() ? name : op, ")");
}

}  // namespace detail

/// A node of a graph over any op set. It is a handle, valid while its graph is not moved or destroyed.
class AnyNode {
 public:
  constexpr AnyNode(const detail::GraphData& graph, NodeId id) : graph_(&graph), id_(id) {}

  [[nodiscard]] constexpr NodeId id() const { return id_; }
  /// Unique in the graph, and a valid identifier.
  [[nodiscard]] constexpr std::string_view name() const { return graph_->names[data().name]; }

  [[nodiscard]] constexpr NodeKind kind() const {
    NodeKind kind = data().kind;
    std::string_view unused;
    detail::target_of(kind, unused) = graph_->names[data().target];
    return kind;
  }

  /// Whether the node is of the kind `T`, or calls an op of the type `T`.
  template <class T>
  [[nodiscard]] constexpr bool is() const {
    if constexpr (Op<T> || std::is_same_v<T, Opaque>) {
      return op().is<T>();
    } else {
      return std::holds_alternative<T>(data().kind);
    }
  }

  /// Whether the node is a `CallFunction`, `CallMethod` or `CallModule`.
  [[nodiscard]] constexpr bool is_call() const { return is<CallFunction>() || is<CallMethod>() || is<CallModule>(); }

  /// The op of any kind of call. Other nodes have an empty one.
  [[nodiscard]] constexpr const AnyOp& op() const { return data().op; }

  /// The argument's name, the attribute's or layer's path, or the op's name.
  [[nodiscard]] std::string target() const {
    if (is<CallFunction>() || is<CallMethod>()) return op().name();
    return is<Output>() ? "output" : std::string(graph_->names[data().target]);
  }

  /// The role of a `Placeholder` or `GetAttr`.
  [[nodiscard]] constexpr std::optional<Role> role() const {
    if (const auto* placeholder = std::get_if<Placeholder>(&data().kind)) return placeholder->role;
    if (const auto* attribute = std::get_if<GetAttr>(&data().kind)) return attribute->role;
    return std::nullopt;
  }

  /// The operands. The span lasts until the node is edited.
  [[nodiscard]] constexpr std::span<const Operand> operands() const { return data().operands; }
  /// The operands of `op()`. Those that follow them are read only by the body, as a batch norm's counter is.
  [[nodiscard]] constexpr std::span<const Operand> op_operands() const {
    return op().accepts(operands().size()) ? operands() : operands().first(detail::info_of(op()).signature->size());
  }
  /// Every place that reads a result, in no order once one has been removed. The span lasts until the graph is edited.
  [[nodiscard]] constexpr std::span<const Use> uses() const { return data().uses; }

  /// Result `index`, as an operand for other nodes.
  [[nodiscard]] constexpr Value value(std::uint32_t index = 0) const { return {id_, index}; }

  /// Whether the shapes of the results are known.
  [[nodiscard]] constexpr bool has_metadata() const { return data().has_metadata; }

  /// The results' metadata.
  [[nodiscard]] constexpr MetaTensors outputs() const {
    if (!has_metadata()) fail_to_give(0);
    return data().outputs;
  }

  /// The metadata of result `index`.
  [[nodiscard]] constexpr const MetaTensor& output(std::size_t index = 0) const {
    if (!has_metadata() || index >= data().outputs.size()) fail_to_give(index);
    return data().outputs[index];
  }

  /// The path of the innermost module that made the call, such as `"layer1.0.conv1"`. The root's is empty.
  [[nodiscard]] constexpr std::string_view module() const { return graph_->names[data().module]; }
  /// The file and line of the call. It is empty where that is not known.
  [[nodiscard]] constexpr std::string_view source() const { return graph_->names[data().source]; }
  [[nodiscard]] constexpr Mode mode() const { return data().mode; }
  [[nodiscard]] constexpr Phase phase() const { return data().phase; }
  /// In a joint graph, the node of the forward graph that caused this kernel, or `NodeId::None`.
  [[nodiscard]] constexpr NodeId origin() const { return data().origin; }

  /// The innermost region that holds the call, or `RegionId::None`.
  [[nodiscard]] constexpr RegionId region() const { return data().region; }
  /// The calls that the node stands for, or null if it is just its op. It lasts until the graph is edited.
  [[nodiscard]] constexpr const Body* body() const { return data().body.empty() ? nullptr : &data().body.front(); }
  /// Whether this is a parameter or buffer that only its own layer reads. `nodes()` leaves those out.
  [[nodiscard]] constexpr bool is_layer_state() const { return detail::is_layer_state(*graph_, data()); }

  /// The options that would make a node like this one.
  [[nodiscard]] constexpr NodeOptions options() const {
    return {name(), module(), mode(), phase(), origin(), region(), body(), source()};
  }

  /// The node after this one, or `NodeId::None`.
  [[nodiscard]] constexpr NodeId next() const { return data().next; }
  /// The node before this one, or `NodeId::None`.
  [[nodiscard]] constexpr NodeId previous() const { return data().previous; }

  /// The revision of the node's graph.
  [[nodiscard]] constexpr std::uint64_t revision() const { return graph_->revision; }

  /// The node as error messages name it: `"layer3.0.conv1 (conv2d)"`.
  [[nodiscard]] std::string place() const { return detail::place_of(module(), name(), op().name()); }

  friend constexpr bool operator==(const AnyNode&, const AnyNode&) = default;

 private:
  [[nodiscard]] constexpr const detail::NodeData& data() const { return graph_->nodes[detail::to_index(id_)]; }

  [[noreturn, gnu::cold]] void fail_to_give(std::size_t index) const {
    require<GraphError>(has_metadata(), "node ", name(), " has no shapes yet: call propagate_shapes with inputs");
    detail::fail<GraphError>("node ", name(), " has no result ", index);
  }

  const detail::GraphData* graph_;
  NodeId id_;
};

namespace detail {

inline bool writes_operand(AnyNode node, std::size_t position) {
  if (position >= node.op_operands().size()) return true;
  const std::uint32_t writes = node.op().effects().writes;
  return position < 32 ? ((writes >> position) & 1U) != 0 : writes == UINT32_MAX;
}

// Whether two calls would do the same with the same operands.
constexpr bool have_same_op(AnyNode a, AnyNode b) {
  const bool same_body = a.body() == nullptr || b.body() == nullptr ? a.body() == b.body() : *a.body() == *b.body();
  return same_body && a.op() == b.op();
}

}  // namespace detail

/// A node of a `Graph<Ops>`, which `visit` can dispatch on.
template <class Ops = DefaultOps>
class Node : public AnyNode {
 public:
  using AnyNode::AnyNode;
};

/// Calls the handler that matches the node's op or, for a `Placeholder`, `GetAttr` or `Output`, its kind.
/// Handlers that miss one of these do not compile, unless they end with `otherwise`.
template <class Ops, class... Handlers>
constexpr decltype(auto) visit(const Node<Ops>& node, Handlers... handlers) {
  auto visitor = detail::make_visitor(std::move(handlers)...);
  using Result = detail::VisitResult<decltype(visitor)>;
  return [&]() -> Result {
    if (node.is_call()) return detail::dispatch(typename Ops::Set(), node.op(), visitor);
    const NodeKind kind = node.kind();
    if (const auto* placeholder = std::get_if<Placeholder>(&kind)) return detail::handle(visitor, *placeholder);
    if (const auto* attribute = std::get_if<GetAttr>(&kind)) return detail::handle(visitor, *attribute);
    return detail::handle(visitor, Output{});
  }();
}

namespace detail {

// The nodes of a graph in order. Nodes may be inserted or erased while it is walked, the current one too.
template <class Handle>
class NodeRange {
 public:
  class Iterator {
   public:
    using value_type = Handle;
    using difference_type = std::ptrdiff_t;

    constexpr Iterator() = default;
    constexpr Iterator(const GraphData& graph, NodeId id, bool with_layer_state)
        : graph_(&graph), id_(id), with_layer_state_(with_layer_state) {
      settle();
    }

    constexpr Handle operator*() const { return {*graph_, id_}; }

    constexpr Iterator& operator++() {
      id_ = data(id_).next;
      settle();
      return *this;
    }
    constexpr Iterator operator++(int) {
      const Iterator before = *this;
      ++*this;
      return before;
    }

    friend constexpr bool operator==(const Iterator& a, const Iterator& b) { return a.id_ == b.id_; }

   private:
    [[nodiscard]] constexpr const NodeData& data(NodeId id) const { return graph_->nodes[to_index(id)]; }

    // An erased node keeps its link, which leads back into the list.
    constexpr void settle() {
      while (id_ != NodeId::None && (data(id_).erased || (!with_layer_state_ && is_layer_state(*graph_, data(id_))))) {
        id_ = data(id_).next;
      }
    }

    const GraphData* graph_ = nullptr;
    NodeId id_ = NodeId::None;
    bool with_layer_state_ = false;
  };

  constexpr NodeRange(const GraphData& graph, NodeId first, bool with_layer_state)
      : first_(graph, first, with_layer_state) {}

  [[nodiscard]] constexpr Iterator begin() const { return first_; }
  [[nodiscard]] constexpr Iterator end() const { return {}; }

 private:
  Iterator first_;
};

}  // namespace detail

}  // namespace metafx
