#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <metafx/analysis/cost.hpp>
#include <metafx/analysis/liveness.hpp>
#include <metafx/analysis/parameters.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/trace/functions.hpp>
#include <metafx/trace/meta_arg.hpp>
#include <metafx/trace/proxy_tracer.hpp>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

template <class T>
constexpr auto as_proxy(ProxyTracer& tracer, const T& argument) {
  if constexpr (std::same_as<T, MetaArg>) {
    return tracer.input(argument.name, argument.tensor);
  } else if constexpr (std::same_as<T, MetaTensor>) {
    return tracer.input("input", argument);
  } else {
    return argument;
  }
}

template <class T>
using AsProxy = decltype(as_proxy(std::declval<ProxyTracer&>(), std::declval<const T&>()));

// An `auto&` parameter cannot take a temporary proxy, which is how the tracer's place is told from an input's.
template <class F, class... Args>
concept TracesWith = std::invocable<const F&, Args...> || std::invocable<const F&, ProxyTracer&, Args...>;

// The fewest proxies that `F` can be called with.
template <class F, class... Proxies>
consteval std::size_t deduce_inputs() {
  if constexpr (TracesWith<F, Proxies...> || sizeof...(Proxies) > most_deduced_inputs) {
    return sizeof...(Proxies);
  } else {
    return deduce_inputs<F, Proxy, Proxies...>();
  }
}

template <class F, class... Proxies>
consteval std::size_t input_count() {
  // Proxies alone come first: trying the tracer on a parameter that is `auto` would be a hard error.
  if constexpr (std::invocable<const F&, Proxies...>) {
    return sizeof...(Proxies);
  } else if constexpr (sizeof...(Proxies) > most_deduced_inputs) {
    return deduce_inputs<F>();
  } else {
    return input_count<F, Proxy, Proxies...>();
  }
}

// Calls are direct and few, so that the compiler's account of a failed rule comes to the op early.
template <class F, class Arguments, std::size_t... Position>
constexpr AnyGraph record(const F& function, const Arguments& args, std::index_sequence<Position...> /*positions*/) {
  static_assert(TracesWith<F, AsProxy<std::tuple_element_t<Position, Arguments>>...>,
                "the callable must take these arguments, after a tracer or alone");
  AnyGraph graph;
  ProxyTracer tracer(graph);
  [[maybe_unused]] std::tuple<AsProxy<std::tuple_element_t<Position, Arguments>>...> given{
      as_proxy(tracer, std::get<Position>(args))...};
  std::vector<Operand> results;
  if constexpr (std::invocable<const F&, std::tuple_element_t<Position, decltype(given)>...>) {
    append_operands(results, function(std::move(std::get<Position>(given))...));
  } else {
    append_operands(results, function(tracer, std::move(std::get<Position>(given))...));
  }
  graph.output(std::move(results));
  if (tracer.has_read_sizes() && graph.has_metadata()) fix_input_shapes(graph);
  return graph;
}

}  // namespace detail

/// The graph of a generic callable, with no LibTorch. Each `MetaArg` or `MetaTensor` among `args` becomes a `Proxy`,
/// and the rest are passed as they are. A first parameter `auto&` is given the `ProxyTracer`.
template <class Ops = DefaultOps, class F, class... Args>
constexpr Graph<Ops> trace(const F& function, const Args&... args) {
  if constexpr (sizeof...(Args) == 0) {
    constexpr std::size_t count = detail::input_count<F>();
    return Graph<Ops>(detail::record(function, std::array<MetaTensor, count>(), std::make_index_sequence<count>()));
  } else {
    return Graph<Ops>(detail::record(function, std::tie(args...), std::index_sequence_for<Args...>()));
  }
}

/// The figures of a forward pass. Unlike a graph, it can be kept in a `constexpr` variable.
struct Inspection {
  /// The first result.
  MetaTensor output{};
  /// How many nodes the graph has.
  std::size_t nodes = 0;
  /// The elements of the parameters that are read, each once.
  Count parameters{};
  Count flops{};
  /// The most bytes alive between two calls, parameters and inputs included, when nothing is saved for backward.
  Int peak_bytes = 0;
};

/// The figures of `graph`: `constexpr auto figures = inspect(trace(block));`.
constexpr Inspection inspect(const AnyGraph& graph) {
  detail::require_metadata(graph);
  return {.output = graph.results().empty() ? MetaTensor{} : graph.metadata(graph.results().front()),
          .nodes = graph.size(),
          .parameters = parameter_count(graph),
          .flops = total_cost(graph).flops,
          .peak_bytes = Liveness(graph).peak_bytes()};
}

/// The forward FLOPs of a generic callable, with arguments as for `trace`.
template <class F, class... Args>
constexpr Count flops(const F& function, const Args&... args) {
  return total_cost(trace(function, args...)).flops;
}

}  // namespace metafx
