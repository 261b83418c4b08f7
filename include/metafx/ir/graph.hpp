#pragma once

#include <iostream>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/print.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/ir/verify.hpp>
#include <metafx/op/op_set.hpp>
#include <ostream>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

// An op that a graph over `Ops` can hold.
template <class T, class Ops>
concept OpIn = std::is_same_v<T, Opaque> || Ops::template contains<T>;

}  // namespace detail

/// A graph whose calls are ops of `Ops`, or `Opaque`.
template <class Ops = DefaultOps>
class Graph : public AnyGraph {
 public:
  constexpr Graph() = default;

  /// Adopts a graph whose typed ops are all in `Ops`.
  constexpr explicit Graph(AnyGraph graph) : AnyGraph(std::move(graph)) {}

  /// As `AnyGraph::nodes`, with handles that `visit` takes.
  [[nodiscard]] constexpr detail::NodeRange<Node<Ops>> nodes() const { return {data(), first(), false}; }
  /// As `AnyGraph::all_nodes`, with handles that `visit` takes.
  [[nodiscard]] constexpr detail::NodeRange<Node<Ops>> all_nodes() const { return {data(), first(), true}; }
  /// As `AnyGraph::node`, with a handle that `visit` takes.
  [[nodiscard]] constexpr Node<Ops> node(NodeId id) const { return {data(), AnyGraph::node(id).id()}; }

  /// Adds `op(operands...)`, and returns its first result.
  template <detail::OpIn<Ops> T>
  constexpr Value call_function(const T& op, std::vector<Operand> operands, const NodeOptions& options = {}) {
    return call(CallFunction{}, op, std::move(operands), options);
  }

  /// Adds `operands[0].op(...)`, and returns its first result.
  template <detail::OpIn<Ops> T>
  constexpr Value call_method(const T& op, std::vector<Operand> operands, const NodeOptions& options = {}) {
    return call(CallMethod{}, op, std::move(operands), options);
  }

  /// Adds a call of the layer at `path`, which computes `op(operands...)`, and returns its first result.
  template <detail::OpIn<Ops> T>
  constexpr Value call_module(std::string_view path, const T& op, std::vector<Operand> operands,
                              NodeOptions options = {}) {
    options.module = path;
    return call(CallModule{path}, op, std::move(operands), options);
  }

  /// Prints a row per node: opcode, name, target, args, kwargs and results.
  void print_tabular(std::ostream& out = std::cout) const { metafx::print_tabular(*this, out); }
};

}  // namespace metafx
