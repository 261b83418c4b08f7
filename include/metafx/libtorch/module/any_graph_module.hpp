#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <metafx/libtorch/module/trace_cache.hpp>
#include <metafx/plan/plan.hpp>
#include <metafx/trace/meta_arg.hpp>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

class PlannedGraph;

// A copy of a module has a lock of its own.
struct CopyableMutex : std::recursive_mutex {
  CopyableMutex() = default;
  CopyableMutex(const CopyableMutex& /*other*/) {}
  CopyableMutex& operator=(const CopyableMutex& /*other*/) {
    return *this;
  }  // NOLINT(bugprone-unhandled-self-assignment)
  ~CopyableMutex() = default;
};

// All of a `GraphModule` that does not depend on its op set.
class AnyGraphModule : public torch::nn::Module {
 public:
  AnyGraph& graph();
  [[nodiscard]] const AnyGraph& graph() const;
  [[nodiscard]] const OpTable& op_table() const { return *table_; }

  /// False until a module that was traced without meta args gets its first inputs.
  [[nodiscard]] bool has_graph() const { return traces_.has_graph(); }

  /// The tensors that the graph's `GetAttr` nodes read.
  [[nodiscard]] const NamedTensors& tensors() const { return traces_.tensors(); }

  Flattened forward_flat(const Tensors& inputs);

  /// Verifies the graph after edits, renews its shapes, and makes it ready to run.
  void recompile();

  /// From now on a `forward` with gradients follows `plan`, for inputs up to its sizes. A plan for another graph is
  /// refused, and changes nothing.
  void apply_plan(Plan plan);

  /// The plan that has been applied.
  [[nodiscard]] const std::optional<Plan>& plan() const { return plan_; }

  void clear_plan();

  // Makes the graph and its metadata those for `inputs` or, without any, for those that it has.
  void specialize(std::span<const MetaArg> inputs = {});

  /// C++ for LibTorch that does what the graph does.
  [[nodiscard]] std::string code() const;

  /// Sets the mode of the source too, traces it again, and applies the passes to that graph.
  void train(bool on = true) override {
    Module::train(on);
    train_source(on);
  }

  /// Makes this an `Evaluator`, for the folding passes.
  std::vector<NamedTensor> evaluate(const AnyGraph& closed, std::string_view name);

  // For a pass, which may outlive this module in a copy of it.
  struct EvaluatorHandle {
    AnyGraphModule* operator->() const { return replaying() != nullptr ? replaying() : made_for; }

    AnyGraphModule* made_for;
  };
  EvaluatorHandle evaluator_handle() { return {this}; }

 protected:
  // Null for a pass that cannot be kept.
  using KeptPass = std::function<void(AnyGraph&)>;

  AnyGraphModule(std::string name, const OpTable& table, GraphSource source = {})
      : Module(std::move(name)), table_(&table), traces_(std::move(source)) {}

  // The derived class holds the graph, with its type. Its constructor ends with one of the next two.
  virtual AnyGraph& held_graph() = 0;
  [[nodiscard]] virtual const AnyGraph& held_graph() const = 0;

  // The module owns the graph's constants too, so that `to` moves them and `save` keeps them.
  void bind(Capture capture);
  // `shared` lends its children and tensors.
  void bind_trace(const GraphSource& source, std::optional<Capture> first, const Module* shared);

  void require_graph() const;

  // Gives a copy tensors and modes of its own.
  void become_clone(const std::optional<at::Device>& device);

  bool edit(c10::function_ref<bool()> run, KeptPass pass);

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;

  // The module whose passes this thread is applying again.
  static AnyGraphModule*& replaying();

  void train_source(bool on);
  [[nodiscard]] bool is_reproducible() const;
  void follow_mode();
  void replay_passes(Capture fresh);
  // Leaves the module without tensors and children, and returns what it was.
  Module unregister_all();
  std::shared_ptr<const PlannedGraph> planned_for(MetaTensors inputs);
  void register_tensors();
  void propagate(MetaTensors inputs);
  Flattened forward_planned(const Tensors& inputs, MetaTensors given, Lock lock);

  const OpTable* table_;
  TraceCache traces_;
  std::set<std::string> evaluated_;
  std::set<std::string> registered_;
  bool owns_constants_ = false;
  std::vector<KeptPass> passes_;
  // The fingerprint of the graph, if the trace and the passes alone have made it.
  std::optional<std::uint64_t> reproduced_;
  std::optional<Plan> plan_;
  // For the plan's own inputs, and then for the latest others.
  std::deque<std::shared_ptr<const PlannedGraph>> planned_;
  std::uint64_t planned_revision_ = 0;
  // Through a pointer, so that only a program that applies a plan compiles what runs one.
  decltype(&AnyGraphModule::forward_planned) forward_planned_ = nullptr;
  CopyableMutex mutex_;
};

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/libtorch/module/any_graph_module.ipp>
#endif
