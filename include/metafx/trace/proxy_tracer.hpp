#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/name_table.hpp>
#include <metafx/trace/proxy.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

/// Makes the inputs and parameters of a traced callable, and says where its calls belong.
class ProxyTracer {
 public:
  /// New nodes go into `graph`, with `options`.
  constexpr explicit ProxyTracer(AnyGraph& graph, const NodeOptions& options = {}) : recording_{&graph, options} {}

  ProxyTracer(const ProxyTracer&) = delete;
  ProxyTracer& operator=(const ProxyTracer&) = delete;
  constexpr ~ProxyTracer() = default;

  /// A proxy for an operand that the graph has already.
  constexpr Proxy proxy(const Operand& operand) { return {recording_, operand}; }

  /// Adds an input. Without sizes, the graph's shapes can be propagated later.
  constexpr Proxy input(std::string_view name) { return proxy(graph().placeholder(name)); }
  constexpr Proxy input(std::string_view name, const Dims& sizes, DType dtype = DType::Float32) {
    return proxy(graph().placeholder(name, meta(sizes, dtype)));
  }
  constexpr Proxy input(std::string_view name, const std::same_as<MetaTensor> auto& tensor) {
    return proxy(graph().placeholder(name, tensor));
  }

  /// The parameter `name` of the current module. Asking twice gives the same one.
  constexpr Proxy parameter(std::string_view name, const Dims& sizes, DType dtype = DType::Float32) {
    MetaTensor tensor = meta(sizes, dtype);
    tensor.requires_grad = is_inexact(dtype);
    return attribute(name, tensor, Role::Parameter);
  }
  /// The buffer `name` of the current module.
  constexpr Proxy buffer(std::string_view name, const Dims& sizes, DType dtype = DType::Float32) {
    return attribute(name, meta(sizes, dtype), Role::Buffer);
  }

  /// Calls an op that takes no tensor, such as `ops::Arange`.
  template <Op T>
  constexpr Proxy call(const T& op) {
    return proxy({}).emit(CallFunction{}, op, {});
  }

  /// Runs `body` in the submodule `name` of the current one.
  template <std::invocable F>
  constexpr auto module(std::string_view name, F body) {
    NodeOptions inner = recording_.options;
    inner.module = paths_[path_of(name)];
    const Scope scope(recording_.options, inner);
    return body();
  }
  /// Runs `body` in item `index` of the list of submodules `name`, such as `"layers.3"`.
  template <std::invocable F>
  constexpr auto module(std::string_view name, unsigned index, F body) {
    std::vector<char> item;
    detail::append_digits(item, index);
    return module(name, [&] { return module({item.data(), item.size()}, body); });
  }

  /// Runs `body` in a new region.
  template <std::invocable F>
  constexpr auto region(RegionKind kind, F body) {
    NodeOptions inner = recording_.options;
    inner.region = graph().add_region({kind, inner.region});
    const Scope scope(recording_.options, inner);
    return body();
  }

  constexpr AnyGraph& graph() { return *recording_.graph; }  // NOLINT(readability-make-member-function-const)
  /// Whether a proxy was asked for its sizes, on which the graph may then depend.
  [[nodiscard]] constexpr bool has_read_sizes() const { return recording_.has_read_sizes; }

 private:
  class Scope {
   public:
    constexpr Scope(NodeOptions& options, const NodeOptions& inner)
        : options_(&options), outer_(std::exchange(options, inner)) {}
    constexpr ~Scope() { *options_ = outer_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    NodeOptions* options_;
    NodeOptions outer_;
  };

  constexpr detail::NameId path_of(std::string_view name) {
    const std::string_view module = recording_.options.module;
    std::vector<char> path(module.size() + (module.empty() ? 0 : 1) + name.size(), '.');
    std::ranges::copy(module, path.data());
    std::ranges::copy(name, path.data() + path.size() - name.size());
    return paths_.intern({path.data(), path.size()});
  }

  constexpr Proxy attribute(std::string_view name, const MetaTensor& tensor, Role role) {
    const detail::NameId path = path_of(name);
    const auto index = static_cast<std::size_t>(path);
    if (index >= attributes_.size()) attributes_.resize((2 * index) + 1);
    Value& known = attributes_[index];
    if (known.node == NodeId::None) known = graph().get_attr(paths_[path], tensor, role);
    const MetaTensor& first = graph().node(known.node).output();
    require(first.sizes == tensor.sizes && first.dtype == tensor.dtype, paths_[path], " is ", first,
            ", and cannot also be ", tensor);
    return proxy(known);
  }

  detail::Recording recording_;
  detail::NameTable paths_;
  std::vector<Value> attributes_;
};

}  // namespace metafx
