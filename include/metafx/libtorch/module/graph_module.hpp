#pragma once

#include <torch/serialize/archive.h>

#include <concepts>
#include <memory>
#include <metafx/ir/graph.hpp>
#include <metafx/libtorch/aten/arguments.hpp>
#include <metafx/libtorch/module/any_graph_module.hpp>
#include <metafx/libtorch/module/any_module.hpp>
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
///
/// Its base adds the members that need no op types:
///
/// - `recompile()` verifies the graph after edits, renews its shapes, and makes it ready to run.
/// - `apply_plan(plan)` makes each `forward` with gradients follow a `Plan`, for inputs up to its sizes. A plan for
///   another graph is refused. `plan()` gives the one that was applied, and `clear_plan()` takes it off.
/// - `code()` gives C++ for LibTorch that does what the graph does.
/// - `tensors()` gives the `NamedTensors` that the graph reads.
/// - `has_graph()` is false until a module that was traced without sizes gets its first inputs.
/// - `train(on)` and `eval()` set the mode of the traced root too, trace it again, and apply the passes to that graph.
/// - `evaluate(graph, name)` makes the module an `Evaluator`, for the folding passes.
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

  /// Runs the graph on its inputs: tensors, alone or in structs, tuples, vectors, maps and optionals. `Result` is a
  /// tensor, or the struct, tuple, vector or map that the model returns; `std::vector<torch::Tensor>` takes any result
  /// flat.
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
  /// The module keeps a copy of the pass, and applies that again to the graph of each other mode.
  template <class P>
    requires std::invocable<const P&, Graph<Ops>&>
  bool apply_pass(const P& pass) {
    KeptPass kept;
    if constexpr (std::copy_constructible<std::decay_t<P>>) {
      kept = [copy = std::decay_t<P>(pass)](AnyGraph& traced) {
        detail::run_pass(copy, static_cast<Graph<Ops>&>(traced));
      };
    }
    return edit([&] { return detail::run_pass(pass, graph_); }, std::move(kept));
  }

  /// A module with its own graph, tensors and mode.
  std::shared_ptr<Module> clone(const std::optional<at::Device>& device = std::nullopt) const override {
    const auto copy = std::make_shared<GraphModule>(*this);
    copy->become_clone(device);
    return copy;
  }

  /// A copy as an `AnyModule`, which takes tensors and vectors of them, and returns one tensor or a vector. For the
  /// default op set, `AnyModule` and `Sequential` also take the module itself.
  [[nodiscard]] torch::nn::AnyModule any_module() const {
    return torch::nn::AnyModule(std::shared_ptr<AnyGraphModule>(std::make_shared<GraphModule>(*this)));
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
  // A `Cloneable` parent calls it on the child that its `reset` has made.
  void clone_(Module& other, const std::optional<at::Device>& device) override {
    *this = dynamic_cast<const GraphModule&>(*other.clone(device));
  }

  template <class M>
  static std::string name_for(const M& root) {
    const detail::Inventory inventory = detail::inventory_of(detail::unwrap_model(root));
    return inventory.modules.empty() ? "GraphModule" : inventory.modules.front().type;
  }

  Graph<Ops> graph_;
};

}  // namespace metafx

/// @cond
template <>
inline torch::nn::AnyModule::AnyModule(std::shared_ptr<metafx::GraphModule<>> module)
    : AnyModule(std::shared_ptr<metafx::detail::AnyGraphModule>(std::move(module))) {}

template <>
inline metafx::GraphModule<>& torch::nn::AnyModule::get_<metafx::GraphModule<>>() const {
  return dynamic_cast<metafx::GraphModule<>&>(*content_->ptr());
}
/// @endcond
