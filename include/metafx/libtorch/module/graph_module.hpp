#pragma once

#include <torch/serialize/archive.h>

#include <concepts>
#include <metafx/ir/graph.hpp>
#include <metafx/libtorch/aten/arguments.hpp>
#include <metafx/libtorch/module/any_graph_module.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/rewrite/pipeline.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

template <class T>
concept RunArgument = std::convertible_to<T, std::optional<at::Tensor>> || (Nested<T> && has_inputs<T>);

}  // namespace detail

/// A graph with the tensors that it reads, as a `torch::nn::Module`. A copy has its own graph, and the same tensors.
/// Its base has the members that need no op types, such as `recompile`, `apply_plan` and `code`.
template <class Ops = DefaultOps>
class GraphModule : public detail::AnyGraphModule {
 public:
  /// Binds `graph` to the tensors of `root` that it reads. `others` are those that `root` does not have by those paths.
  template <Model M>
    requires(!std::convertible_to<const M&, std::string>)
  GraphModule(const M& root, Graph<Ops> graph, NamedTensors others = {})
      : AnyGraphModule(name_for(root), OpTable::of<Ops>()) {
    for (auto& [path, tensor, role] : detail::inventory_of(detail::unwrap_model(root)).state)
      others.try_emplace(path, tensor);
    if constexpr (requires { root.tensors(); }) others.insert(root.tensors().begin(), root.tensors().end());
    bind({std::move(graph), std::move(others)});
  }

  /// Binds `graph` to `tensors`.
  GraphModule(std::string name, Graph<Ops> graph, NamedTensors tensors = {})
      : GraphModule(std::move(name), detail::Capture{std::move(graph), std::move(tensors)}, detail::GraphSource{}) {}

  // For `load_module`: a graph that brings its own tensors, and a source of it for other sizes.
  GraphModule(std::string name, detail::Capture first, detail::GraphSource source)
      : AnyGraphModule(std::move(name), OpTable::of<Ops>(), std::move(source)) {
    bind(std::move(first));
  }

  // For `symbolic_trace`.
  GraphModule(std::string name, const detail::GraphSource& source, std::optional<detail::Capture> first,
              const Module* shared)
      : AnyGraphModule(std::move(name), OpTable::of<Ops>(), source) {
    bind_trace(source, std::move(first), shared);
  }

  /// The graph. After an edit, the next `forward` recompiles it.
  Graph<Ops>& graph() {
    require_graph();
    return graph_;
  }
  [[nodiscard]] const Graph<Ops>& graph() const {
    require_graph();
    return graph_;
  }

  /// Runs the graph on its inputs: tensors, alone or in tuples, vectors and optionals. `Result` is a tensor, or the
  /// tuple, vector or map that the model returns; `std::vector<torch::Tensor>` takes any result flat.
  template <class Result = at::Tensor, detail::RunArgument... Args>
  Result forward(const Args&... args) {
    const detail::Flattened results = forward_flat(detail::flatten_tensors(std::tie(args...)).tensors);
    return detail::Unflattener(results.tensors, results.paths).as<Result>();
  }

  template <class Result = at::Tensor, detail::RunArgument... Args>
  Result operator()(const Args&... args) {
    return forward<Result>(args...);
  }

  /// Runs a pass on the graph, recompiles it, and returns whether it changed. If that throws, the graph is as it was.
  template <Pass<Graph<Ops>> P>
  bool apply_pass(const P& pass) {
    Graph<Ops> before = graph();
    try {
      const bool has_changed = pass(graph_);
      recompile();
      return has_changed;
    } catch (...) {
      graph_ = std::move(before);
      throw;
    }
  }

  /// Makes the graph and its metadata those for other inputs, given as for `symbolic_trace`.
  template <class... Args>
  void propagate_shapes(const Args&... args) {
    specialize(detail::inputs_among(args...));
  }

  friend torch::serialize::OutputArchive& operator<<(torch::serialize::OutputArchive& archive,
                                                     const GraphModule& module) {
    module.save(archive);
    return archive;
  }
  friend torch::serialize::InputArchive& operator>>(torch::serialize::InputArchive& archive, GraphModule& module) {
    module.load(archive);
    return archive;
  }

 protected:
  AnyGraph& held_graph() final { return graph_; }
  [[nodiscard]] const AnyGraph& held_graph() const final { return graph_; }

 private:
  template <class M>
  static std::string name_for(const M& root) {
    const detail::Inventory inventory = detail::inventory_of(detail::unwrap_model(root));
    return inventory.modules.empty() ? "GraphModule" : inventory.modules.front().type;
  }

  Graph<Ops> graph_;
};

}  // namespace metafx
