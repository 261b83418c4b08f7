#pragma once

#include <concepts>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/reduction.hpp>
#include <metafx/ops/reshape.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/ops/view.hpp>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

// Where proxies add their calls.
struct Recording {
  AnyGraph* graph = nullptr;
  NodeOptions options{};
  // Once a size has been read, the graph may depend on it.
  bool has_read_sizes = false;
};

}  // namespace detail

/// Stands for a tensor in a generic callable: each op on it adds a node to a graph. The default one is absent. Methods
/// such as `view` and `sum` record the tensor's method of the same name.
class Proxy {
 public:
  constexpr Proxy() = default;
  constexpr Proxy(detail::Recording& recording, const Operand& operand) : recording_(&recording), operand_(operand) {}

  constexpr operator Operand() const { return operand_; }
  /// False for an absent operand.
  [[nodiscard]] constexpr bool defined() const { return operand_ != Operand(); }

  /// All that is known of the tensor. Asking makes the graph hold only for the sizes that it was traced with.
  [[nodiscard]] constexpr MetaTensor meta() const {
    const std::optional<Value> value = operand_.value();
    const AnyGraph& graph = *recording().graph;
    if (value && !graph.node(value->node).has_metadata()) {
      detail::fail("the sizes of ", graph.node(value->node).name(),
                   " are not known: pass meta args, as in trace(f, meta_arg(\"x\", {8, 512}))");
    }
    recording_->has_read_sizes = true;
    return graph.metadata(operand_);
  }
  [[nodiscard]] constexpr Dims sizes() const { return meta().sizes; }
  [[nodiscard]] constexpr Int size(Int dim) const { return meta().size(dim); }
  [[nodiscard]] constexpr Int dim() const { return meta().dim(); }
  [[nodiscard]] constexpr Int numel() const { return meta().numel(); }
  [[nodiscard]] constexpr DType dtype() const { return meta().dtype; }

  /// Another result of the call that gave this one.
  [[nodiscard]] constexpr Proxy sibling(std::uint32_t index) const {
    require<Error>(operand_.value().has_value(), "only the result of a call has siblings");
    return {*recording_, operand_.value()->sibling(index)};
  }

  /// Adds `op(operands...)` to this proxy's graph, as a call of the kind `kind`.
  [[nodiscard]] constexpr Proxy emit(const NodeKind& kind, AnyOp op, std::vector<Operand> operands) const {
    return {*recording_, recording().graph->call(kind, std::move(op), std::move(operands), recording_->options)};
  }

  /// Calls any op as a method: `x.call(ops::Flip{{}, {0}})`.
  template <Op T, std::convertible_to<Operand>... Others>
  constexpr Proxy call(const T& op, const Others&... others) const {  // NOLINT(modernize-use-nodiscard): it may write
    return emit(CallMethod{}, op, {operand_, Operand(others)...});
  }

  [[nodiscard]] constexpr Proxy view(const Dims& size) const { return call(ops::View{{}, size}); }
  [[nodiscard]] constexpr Proxy reshape(const Dims& shape) const { return call(ops::Reshape{{}, shape}); }
  [[nodiscard]] constexpr Proxy flatten(Int start_dim = 0, Int end_dim = -1) const {
    return call(ops::Flatten{{}, start_dim, end_dim});
  }
  [[nodiscard]] constexpr Proxy t() const { return call(ops::T{}); }
  [[nodiscard]] constexpr Proxy transpose(Int dim0, Int dim1) const { return call(ops::Transpose{{}, dim0, dim1}); }
  [[nodiscard]] constexpr Proxy permute(const Dims& dims) const { return call(ops::Permute{{}, dims}); }
  [[nodiscard]] constexpr Proxy unsqueeze(Int dim) const { return call(ops::Unsqueeze{{}, dim}); }
  [[nodiscard]] constexpr Proxy squeeze(Int dim) const { return call(ops::Squeeze{{}, Dims{dim}}); }
  [[nodiscard]] constexpr Proxy expand(const Dims& size) const { return call(ops::Expand{{}, size}); }
  [[nodiscard]] constexpr Proxy select(Int dim, Int index) const { return call(ops::Select{{}, dim, index}); }
  [[nodiscard]] constexpr Proxy slice(Int dim, std::optional<Int> start = {}, std::optional<Int> end = {},
                                      Int step = 1) const {
    return call(ops::Slice{{}, dim, start, end, step});
  }
  [[nodiscard]] constexpr Proxy contiguous() const { return call(ops::Contiguous{}); }
  [[nodiscard]] constexpr Proxy clone() const { return call(ops::Clone{}); }
  [[nodiscard]] constexpr Proxy to(DType dtype) const { return call(ops::To{{}, dtype}); }
  [[nodiscard]] constexpr Proxy type_as(const Proxy& other) const { return call(ops::TypeAs{}, other); }
  [[nodiscard]] constexpr Proxy sum() const { return call(ops::Sum{}); }
  [[nodiscard]] constexpr Proxy sum(Int dim, bool keepdim = false) const {
    return call(ops::Sum{{}, Dims{dim}, keepdim});
  }
  [[nodiscard]] constexpr Proxy mean() const { return call(ops::Mean{}); }
  [[nodiscard]] constexpr Proxy mean(Int dim, bool keepdim = false) const {
    return call(ops::Mean{{}, Dims{dim}, keepdim});
  }

  /// The pieces of `torch.chunk`. Where sizes are not known, there are taken to be `chunks` of them.
  [[nodiscard]] constexpr std::vector<Proxy> chunk(Int chunks, Int dim = 0) const {
    const Proxy first = call(ops::Chunk{{}, chunks, dim});
    const AnyNode node = recording_->graph->node(first.operand_.value()->node);
    std::vector<Proxy> pieces(node.has_metadata() ? node.outputs().size() : detail::to_index(chunks));
    for (std::uint32_t i = 0; i < pieces.size(); ++i) pieces[i] = first.sibling(i);
    return pieces;
  }

  /// Whether the proxy belongs to a graph, as all but the default one do.
  [[nodiscard]] constexpr bool has_graph() const { return recording_ != nullptr; }

 private:
  [[nodiscard]] constexpr const detail::Recording& recording() const {
    require<Error>(has_graph(), "the proxy is absent: it stands for no tensor");
    return *recording_;
  }

  detail::Recording* recording_ = nullptr;
  Operand operand_;
};

namespace detail {

constexpr void prefer(Proxy& chosen, const Proxy& candidate) {
  if (!chosen.has_graph()) chosen = candidate;
}
constexpr void prefer(Proxy& chosen, const std::vector<Proxy>& list) {
  for (const Proxy& candidate : list) prefer(chosen, candidate);
}
constexpr void prefer(Proxy& /*chosen*/, const auto& /*number*/) {}

template <class T>
concept Proxies = std::same_as<T, Proxy> || std::same_as<T, std::vector<Proxy>>;

template <class T>
concept ProxyOperand = Proxies<T> || std::convertible_to<T, Operand>;

constexpr void add_operand(std::vector<Operand>& operands, const Operand& operand) { operands.push_back(operand); }
constexpr void add_operand(std::vector<Operand>& operands, const std::same_as<std::vector<Proxy>> auto& list) {
  for (const Proxy& item : list) operands.push_back(item);
}

// `result` is a proxy, or ranges and tuples of them.
template <class T>
constexpr void append_operands(std::vector<Operand>& operands, const T& result) {
  if constexpr (std::same_as<T, Proxy>) {
    if (result.defined()) operands.push_back(result);
  } else if constexpr (requires { result.begin(); }) {
    for (const auto& part : result) append_operands(operands, part);
  } else {
    std::apply([&](const auto&... parts) { (append_operands(operands, parts), ...); }, result);
  }
}

}  // namespace detail

/// Calls any op as a function, on proxies, vectors of them and plain numbers: `call(ops::Elu{}, x)`.
template <Op T, detail::ProxyOperand... Operands>
  requires(detail::Proxies<Operands> || ...)
constexpr Proxy call(const T& op, const Operands&... operands) {
  Proxy any;
  (detail::prefer(any, operands), ...);
  std::vector<Operand> flat;
  flat.reserve(sizeof...(Operands));
  (detail::add_operand(flat, operands), ...);
  return any.emit(CallFunction{}, op, std::move(flat));
}

}  // namespace metafx
