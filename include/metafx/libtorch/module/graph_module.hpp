#pragma once

#include <torch/nn/module.h>
#include <torch/serialize/archive.h>

#include <concepts>
#include <memory>
#include <metafx/analysis/shapes.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/libtorch/aten/arguments.hpp>
#include <metafx/libtorch/codegen/code.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/module/module_state.hpp>
#include <metafx/libtorch/module/planned_graph.hpp>
#include <metafx/libtorch/module/trace_cache.hpp>
#include <metafx/rewrite/pipeline.hpp>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

// An attribute needs a gradient if its tensor does now.
class BoundDomain : public MetaDomain<DatalessRule> {
 public:
  BoundDomain(const OpTable& table, const NamedTensors& tensors)
      : MetaDomain(DatalessRule(table)), tensors_(&tensors) {}

  MetaTensor get_attr(AnyNode node) {
    MetaTensor attribute = MetaDomain::get_attr(node);
    if (const auto found = tensors_->find(node.target()); found != tensors_->end())
      attribute.requires_grad = found->second.requires_grad();
    return attribute;
  }

 private:
  const NamedTensors* tensors_;
};

// A copy of a module has a lock of its own.
struct CopyableMutex : std::recursive_mutex {
  CopyableMutex() = default;
  CopyableMutex(const CopyableMutex& /*other*/) {}
  CopyableMutex& operator=(const CopyableMutex& /*other*/) {
    return *this;
  }  // NOLINT(bugprone-unhandled-self-assignment)
  ~CopyableMutex() = default;
};

template <class T>
concept RunArgument = std::convertible_to<T, std::optional<at::Tensor>> || std::same_as<T, std::vector<at::Tensor>>;

}  // namespace detail

/// A graph with the tensors that it reads, as a `torch::nn::Module`. A copy has its own graph, and the same tensors.
template <class Ops = DefaultOps>
class GraphModule : public torch::nn::Module {
 public:
  /// Binds `graph` to the tensors of `root` that it reads. `others` are those that `root` does not have by those paths.
  template <Model M>
    requires(!std::convertible_to<const M&, std::string>)
  GraphModule(const M& root, Graph<Ops> graph, NamedTensors others = {}) : Module(name_for(root)) {
    for (auto& [path, tensor, role] : detail::inventory_of(detail::unwrap_model(root)).state)
      others.try_emplace(path, tensor);
    if constexpr (requires { root.tensors(); }) others.insert(root.tensors().begin(), root.tensors().end());
    bind({std::move(graph), std::move(others)});
  }

  /// Binds `graph` to `tensors`.
  GraphModule(std::string name, Graph<Ops> graph, NamedTensors tensors = {}) : Module(std::move(name)) {
    bind({std::move(graph), std::move(tensors)});
  }

  /// For `symbolic_trace`. `shared` lends its children and tensors.
  GraphModule(std::string name, const detail::GraphSource& source, std::optional<detail::Capture> first,
              const Module* shared = nullptr)
      : Module(std::move(name)), traces_(source) {
    if (source.modes) Module::train(source.modes().front());
    if (shared != nullptr) detail::share_state(*this, *shared);

    if (!first) return;
    traces_.adopt(graph_, std::move(*first), is_training());
    // A path with a dot is a child's, and so came with that.
    for (const auto& [path, tensor] : tensors()) {
      if (shared != nullptr && path.find('.') != std::string::npos) registered_.insert(registered_.end(), path);
    }
    // A trace has just run, so the first forward can be left to compile it.
    register_tensors();
  }

  /// For `load_module`: a graph that brings its own tensors, and a source of it for other sizes.
  GraphModule(std::string name, detail::Capture first, detail::GraphSource source)
      : Module(std::move(name)), traces_(std::move(source)) {
    bind(std::move(first));
  }

  /// The graph. After an edit, the next `forward` recompiles it.
  Graph<Ops>& graph() { return checked(graph_); }
  [[nodiscard]] const Graph<Ops>& graph() const { return checked(graph_); }
  /// False until a module that was traced without meta args gets its first inputs.
  [[nodiscard]] bool has_graph() const { return traces_.has_graph(); }

  /// The tensors that the graph's `GetAttr` nodes read.
  [[nodiscard]] const NamedTensors& tensors() const { return traces_.tensors(); }

  /// Runs the graph on its inputs: tensors, alone or in vectors and optionals. `Result` is a tensor, or the tuple,
  /// vector or map that the model returns; `std::vector<torch::Tensor>` takes any result flat.
  template <class Result = at::Tensor, detail::RunArgument... Args>
  Result forward(const Args&... args) {
    const detail::Tensors inputs = detail::flatten_tensors(std::tie(args...)).tensors;
    std::vector<MetaTensor> given;
    given.reserve(inputs.size());
    for (const at::Tensor& input : inputs) given.push_back(on_cpu(meta_of(input)));
    if (const auto planned = planned_program())
      return planned->program().template nested<Result>(planned->run(inputs, given));
    const auto program = program_for(given);
    return program->template nested<Result>(program->run_flat(inputs));
  }

  template <class Result = at::Tensor, detail::RunArgument... Args>
  Result operator()(const Args&... args) {
    return forward<Result>(args...);
  }

  /// Verifies the graph after edits, renews its shapes, and makes it ready to run.
  void recompile() {
    const std::scoped_lock lock(mutex_);
    verify(graph());
    const auto is_known = [](AnyNode node) { return node.has_metadata() || !node.role(); };
    if (!graph_.has_metadata() && std::ranges::all_of(graph_.all_nodes(), is_known))
      propagate(detail::input_metadata(graph_));
    traces_.compile(graph_);
    register_tensors();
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

  /// From now on a `forward` with gradients follows `plan`, and refuses inputs that the plan is not for. A plan for
  /// another graph is refused, and changes nothing.
  void apply_plan(Plan plan) {
    const std::scoped_lock lock(mutex_);
    propagate_shapes();
    planned_ = std::make_shared<const detail::PlannedProgram>(graph_, tensors(), OpTable::of<Ops>(), plan);
    planned_revision_ = graph_.revision();
    plan_ = std::move(plan);
    apply_again_ = &GraphModule::apply_plan;
  }

  /// The plan that has been applied.
  [[nodiscard]] const std::optional<Plan>& plan() const { return plan_; }

  void clear_plan() {
    const std::scoped_lock lock(mutex_);
    plan_.reset();
    planned_.reset();
  }

  /// Makes the graph and its metadata those for other inputs, given as for `symbolic_trace`.
  template <class... Args>
  void propagate_shapes(const Args&... args) {
    const std::scoped_lock lock(mutex_);
    std::vector<MetaTensor> inputs;
    for (const MetaArg& input : detail::inputs_among(args...)) inputs.push_back(on_cpu(input.tensor));
    if (inputs.empty() && has_graph()) inputs = detail::input_metadata(graph_);
    traces_.capture_first(graph_, inputs, is_training());
    traces_.follow_mode(graph_, is_training());
    traces_.specialize(graph_, inputs, is_training());
    verify(graph_);
    propagate(inputs);
    recompile();
  }

  /// C++ for LibTorch that does what the graph does.
  [[nodiscard]] std::string code() const { return generate_code(graph(), name()); }

  /// Sets the mode of the source too, and traces it again unless the graph has been edited.
  void train(bool on = true) override {
    Module::train(on);
    traces_.train_source(on);
    if (traces_.can_follow_mode(graph_)) traces_.follow_mode(graph_, on);
  }

  /// Makes this an `Evaluator`, for the folding passes.
  std::vector<NamedTensor> evaluate(const AnyGraph& closed, std::string_view name) {
    const at::NoGradGuard no_grad;
    std::vector<NamedTensor> constants;
    for (const at::Tensor& result : detail::BoundGraph(closed, tensors(), {}).run_flat({})) {
      std::string path = detail::concat(name, '_', evaluated_.size());
      while (tensors().contains(path) || evaluated_.contains(path)) path += '_';
      traces_.tensors()[path] = result.detach();
      evaluated_.insert(path);
      constants.push_back({std::move(path), on_cpu(meta_of(result.detach()))});
    }
    return constants;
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

 private:
  template <class M>
  static std::string name_for(const M& root) {
    const detail::Inventory inventory = detail::inventory_of(detail::unwrap_model(root));
    return inventory.modules.empty() ? "GraphModule" : inventory.modules.front().type;
  }

  static MetaTensor on_cpu(MetaTensor tensor) {
    tensor.device = Device::CPU;
    return tensor;
  }

  auto& checked(auto& graph) const {
    require<Error>(has_graph(), name(),
                   " has no graph yet, as it was traced without meta args: pass some, or first give it inputs "
                   "through forward or MetaInfoProp");
    return graph;
  }

  // The module owns the graph's constants too, so that `to` moves them and `save` keeps them.
  void bind(detail::Capture capture) {
    std::set<std::string> wanted;
    for (const AnyNode node : capture.graph.all_nodes()) {
      if (node.is<GetAttr>()) wanted.insert(node.target());
    }
    for (const NamedTensor& unread : capture.graph.annotations().unread_parameters) wanted.insert(unread.name);
    std::erase_if(capture.attributes, [&](const auto& entry) { return !wanted.contains(entry.first); });
    const bool trains = detail::mode_of_calls(capture.graph).value_or(true);
    owns_constants_ = true;
    traces_.adopt(graph_, std::move(capture), trains);
    recompile();
    for (const NamedTensor& unread : graph_.annotations().unread_parameters) {
      if (tensors().contains(unread.name))
        detail::register_by_path(*this, unread.name, tensors().at(unread.name), Role::Parameter);
    }
    Module::train(trains);
  }

  // What a pass evaluated on its way to a result is dropped here.
  void register_tensors() {
    std::set<std::string> read;
    for (const AnyNode node : graph_.all_nodes()) {
      if (!node.is<GetAttr>() || node.uses().empty()) continue;
      const std::string& path = *read.insert(node.target()).first;
      const bool is_owned = node.role() != Role::Constant || owns_constants_ || evaluated_.contains(path);
      if (is_owned && registered_.insert(path).second)
        detail::register_by_path(*this, path, tensors().at(path), *node.role());
    }
    for (const std::string& path : evaluated_) {
      if (!read.contains(path) && !registered_.contains(path)) traces_.tensors().erase(path);
    }
  }

  void propagate(MetaTensors inputs) {
    const Shapes shapes(graph_, inputs, detail::BoundDomain(OpTable::of<Ops>(), tensors()));
    graph_.set_metadata([&](AnyNode node) { return shapes[node]; });
  }

  // Null unless there is a plan, and gradients are on.
  std::shared_ptr<const detail::PlannedProgram> planned_program() {
    const std::scoped_lock lock(mutex_);
    if (!plan_ || !at::GradMode::is_enabled()) return nullptr;
    traces_.follow_mode(graph_, is_training());
    if (planned_revision_ != graph_.revision()) (this->*apply_again_)(*plan_);
    return planned_;
  }

  std::shared_ptr<const detail::BoundGraph> program_for(MetaTensors inputs) {
    const std::scoped_lock lock(mutex_);
    traces_.capture_first(graph_, inputs, is_training());
    traces_.follow_mode(graph_, is_training());
    if (!traces_.is_compiled(graph_)) recompile();
    return traces_.program_for(graph_, inputs);
  }

  Graph<Ops> graph_;
  detail::TraceCache traces_;
  std::set<std::string> evaluated_;
  std::set<std::string> registered_;
  bool owns_constants_ = false;
  std::optional<Plan> plan_;
  std::shared_ptr<const detail::PlannedProgram> planned_;
  std::uint64_t planned_revision_ = 0;
  // Through a pointer, so that only a program that applies a plan compiles that.
  void (GraphModule::*apply_again_)(Plan) = nullptr;
  detail::CopyableMutex mutex_;
};

}  // namespace metafx
