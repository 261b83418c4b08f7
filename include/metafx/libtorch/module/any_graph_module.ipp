#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/module/any_graph_module.hpp>
#endif

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <map>
#include <memory>
#include <metafx/analysis/shapes.hpp>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/ir/verify.hpp>
#include <metafx/libtorch/codegen/code.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/module/module_state.hpp>
#include <metafx/libtorch/module/planned_graph.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/support/compiled.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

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

// Recomputes what a plan for larger inputs does. If the kernels are others at these sizes, it plans anew.
struct LikePlanner {
  static constexpr auto name = MinCut::name;

  [[nodiscard]] Candidate solve(const PlanProblem& problem) const {
    try {
      Candidate same = problem.evaluate(*recomputation);
      return same.fits ? same : MinCut::solve(problem);
    } catch (const Error&) {
      return MinCut::solve(problem);
    }
  }

  const Recomputation* recomputation;
};

inline MetaTensor on_cpu(MetaTensor tensor) {
  tensor.device = Device::CPU;
  return tensor;
}

METAFX_INLINE void AnyGraphModule::require_graph() const {
  require<Error>(has_graph(), name(),
                 " has no graph yet, as it was traced without meta args: pass some, or first give it inputs "
                 "through forward or MetaInfoProp");
}

METAFX_INLINE AnyGraph& AnyGraphModule::graph() {
  require_graph();
  return held_graph();
}

METAFX_INLINE const AnyGraph& AnyGraphModule::graph() const {
  require_graph();
  return held_graph();
}

METAFX_INLINE void AnyGraphModule::bind(Capture capture) {
  std::set<std::string> wanted;
  for (const AnyNode node : capture.graph.all_nodes()) {
    if (node.is<GetAttr>()) wanted.insert(node.target());
  }
  std::map<std::string, Role> unread;
  for (const NamedTensor& parameter : capture.graph.annotations().unread_parameters)
    unread.emplace(parameter.name, Role::Parameter);
  for (const IdleTensor& idle : capture.graph.annotations().idle_state) unread.emplace(idle.name, idle.role);
  std::erase_if(capture.attributes,
                [&](const auto& entry) { return !wanted.contains(entry.first) && !unread.contains(entry.first); });
  const bool trains = mode_of_calls(capture.graph).value_or(true);
  owns_constants_ = true;
  traces_.adopt(held_graph(), std::move(capture), trains);
  recompile();
  for (const auto& [path, role] : unread) {
    if (tensors().contains(path)) register_by_path(*this, path, tensors().at(path), role);
  }
  Module::train(trains);
}

METAFX_INLINE void AnyGraphModule::bind_trace(const GraphSource& source, std::optional<Capture> first,
                                              const Module* shared) {
  if (source.modes) Module::train(source.modes().front());
  if (shared != nullptr) share_state(*this, *shared);
  if (!first) return;
  traces_.adopt(held_graph(), std::move(*first), is_training());
  // A path with a dot is a child's, and so came with that.
  for (const auto& [path, tensor] : tensors()) {
    if (shared != nullptr && path.find('.') != std::string::npos) registered_.insert(registered_.end(), path);
  }
  // A trace has just run, so the first forward can be left to compile it.
  register_tensors();
}

METAFX_INLINE Flattened AnyGraphModule::forward_flat(const Tensors& inputs) {
  std::vector<MetaTensor> given;
  given.reserve(inputs.size());
  for (const at::Tensor& input : inputs) given.push_back(on_cpu(meta_of(input)));

  Lock lock(mutex_);
  traces_.capture_first(held_graph(), given, is_training());
  follow_mode();
  if (plan_ && at::GradMode::is_enabled()) return (this->*forward_planned_)(inputs, given, std::move(lock));
  if (!traces_.is_compiled(held_graph())) recompile();
  const std::shared_ptr<const BoundGraph> bound =
      traces_.bound_for(held_graph(), given, plan_ && are_within_plan(*plan_, given));
  lock.unlock();
  return bound->run(inputs);
}

METAFX_INLINE Flattened AnyGraphModule::forward_planned(const Tensors& inputs, MetaTensors given, Lock lock) {
  if (planned_.empty() || planned_revision_ != held_graph().revision()) apply_plan(*plan_);
  const std::shared_ptr<const PlannedGraph> planned = planned_for(given);
  lock.unlock();
  return planned->run(inputs);
}

METAFX_INLINE std::shared_ptr<const PlannedGraph> AnyGraphModule::planned_for(MetaTensors inputs) {
  constexpr std::size_t most_planned = 32;
  const auto known = std::ranges::find_if(planned_, [&](const auto& planned) { return planned->takes(inputs); });
  if (known != planned_.end()) return *known;
  if (!are_within_plan(*plan_, inputs)) check_plan_inputs(*plan_, inputs);

  Capture resized = traces_.resized_for(held_graph(), inputs, true).value_or(Capture{held_graph(), tensors()});
  Shapes(resized.graph, inputs, BoundDomain(*table_, resized.attributes)).store_in(resized.graph);
  const auto capture = [&](const AnyGraph& graph, const StepOptions& step) {
    return record_kernels(graph, *table_, step);
  };
  const Plan smaller = make_plan(PlanProblem(resized.graph, plan_->options, plan_->budget_bytes, capture),
                                 LikePlanner{&plan_->recomputation});
  if (planned_.size() == most_planned) planned_.erase(planned_.begin() + 1);
  return planned_.emplace_back(
      std::make_shared<const PlannedGraph>(resized.graph, resized.attributes, *table_, smaller));
}

METAFX_INLINE void AnyGraphModule::recompile() {
  const std::scoped_lock lock(mutex_);
  verify(graph());
  verify_ops(held_graph(), *table_);
  const auto is_known = [](AnyNode node) { return node.has_metadata() || !node.role(); };
  if (!held_graph().has_metadata() && std::ranges::all_of(held_graph().all_nodes(), is_known))
    propagate(input_metadata(held_graph()));
  traces_.compile(held_graph());
  register_tensors();
}

METAFX_INLINE void AnyGraphModule::apply_plan(Plan plan) {
  const std::scoped_lock lock(mutex_);
  specialize();
  planned_ = {std::make_shared<const PlannedGraph>(held_graph(), tensors(), *table_, plan)};
  planned_revision_ = held_graph().revision();
  plan_ = std::move(plan);
  forward_planned_ = &AnyGraphModule::forward_planned;
}

METAFX_INLINE void AnyGraphModule::clear_plan() {
  const std::scoped_lock lock(mutex_);
  plan_.reset();
  planned_.clear();
}

METAFX_INLINE void AnyGraphModule::specialize(std::span<const MetaArg> inputs) {
  const std::scoped_lock lock(mutex_);
  AnyGraph& held = held_graph();
  std::vector<MetaTensor> given;
  for (const MetaArg& input : inputs) given.push_back(on_cpu(input.tensor));
  if (given.empty() && has_graph()) given = input_metadata(held);
  traces_.capture_first(held, given, is_training());
  follow_mode();
  const bool was_reproducible = is_reproducible();
  traces_.specialize(held, given, is_training());
  if (was_reproducible) reproduced_ = fingerprint(held);
  verify(held);
  propagate(given);
  recompile();
}

METAFX_INLINE std::string AnyGraphModule::code() const { return generate_code(graph(), name()); }

METAFX_INLINE void AnyGraphModule::train_source(bool on) {
  traces_.train_source(on);
  const std::scoped_lock lock(mutex_);
  if (traces_.knows_modes() && is_reproducible()) follow_mode();
}

METAFX_INLINE AnyGraphModule*& AnyGraphModule::replaying() {
  thread_local AnyGraphModule* module = nullptr;
  return module;
}

METAFX_INLINE bool AnyGraphModule::is_reproducible() const {
  return passes_.empty() ? !traces_.is_edited(held_graph()) : reproduced_ == fingerprint(held_graph());
}

METAFX_INLINE void AnyGraphModule::follow_mode() {
  if (!traces_.is_outdated(is_training())) return;
  if (std::optional<Capture> fresh = traces_.follow_mode(held_graph(), is_training(), is_reproducible()))
    replay_passes(std::move(*fresh));
}

// What the passes have evaluated is evaluated again, since training has changed the weights.
METAFX_INLINE void AnyGraphModule::replay_passes(Capture fresh) {
  for (const std::string& path : evaluated_) {
    traces_.tensors().erase(path);
    registered_.erase(path);
  }
  if (!evaluated_.empty()) share_state(*this, unregister_all(), std::exchange(evaluated_, {}));
  traces_.adopt(held_graph(), std::move(fresh), is_training());
  if (passes_.empty()) return;

  const auto leave = c10::make_scope_exit([outer = std::exchange(replaying(), this)] { replaying() = outer; });
  const AnyGraph unedited = held_graph();
  try {
    for (const KeptPass& pass : passes_) {
      pass(held_graph());
      recompile();
    }
  } catch (...) {
    held_graph() = unedited;
    reproduced_ = fingerprint(unedited);
    traces_.outdate();
    throw;
  }
  reproduced_ = fingerprint(held_graph());
}

METAFX_INLINE bool AnyGraphModule::edit(c10::function_ref<bool()> run, KeptPass pass) {
  const std::scoped_lock lock(mutex_);
  require_graph();
  const bool was_reproducible = is_reproducible();
  if (was_reproducible && traces_.knows_modes()) follow_mode();
  AnyGraph before = held_graph();
  bool has_changed = false;
  try {
    has_changed = run();
    recompile();
  } catch (...) {
    held_graph() = std::move(before);
    throw;
  }
  if (was_reproducible && pass) {
    passes_.push_back(std::move(pass));
    reproduced_ = fingerprint(held_graph());
  }
  return has_changed;
}

METAFX_INLINE torch::nn::Module AnyGraphModule::unregister_all() {
  Module empty(name());
  empty.train(is_training());
  return std::exchange<Module>(*this, empty);
}

METAFX_INLINE void AnyGraphModule::become_clone(const std::optional<at::Device>& device) {
  TensorClones clones(device);
  clone_state(*this, unregister_all(), clones);
  traces_.become_clone(std::move(clones));
  planned_.clear();
}

METAFX_INLINE std::vector<NamedTensor> AnyGraphModule::evaluate(const AnyGraph& closed, std::string_view name) {
  const at::NoGradGuard no_grad;
  std::vector<NamedTensor> constants;
  for (const at::Tensor& result : BoundGraph(closed, tensors(), {}).run({}).tensors) {
    std::string path = concat(name, '_', evaluated_.size());
    while (tensors().contains(path) || evaluated_.contains(path)) path += '_';
    traces_.tensors()[path] = result.detach();
    evaluated_.insert(path);
    constants.push_back({std::move(path), on_cpu(meta_of(result.detach()))});
  }
  return constants;
}

// What a pass evaluated on its way to a result is dropped here.
METAFX_INLINE void AnyGraphModule::register_tensors() {
  std::set<std::string> read;
  for (const AnyNode node : held_graph().all_nodes()) {
    if (!node.is<GetAttr>() || node.uses().empty()) continue;
    const std::string& path = *read.insert(node.target()).first;
    const bool is_owned = node.role() != Role::Constant || owns_constants_ || evaluated_.contains(path);
    if (is_owned && registered_.insert(path).second) register_by_path(*this, path, tensors().at(path), *node.role());
  }
  for (const std::string& path : evaluated_) {
    if (!read.contains(path) && !registered_.contains(path)) traces_.tensors().erase(path);
  }
}

METAFX_INLINE void AnyGraphModule::propagate(MetaTensors inputs) {
  Shapes(held_graph(), inputs, BoundDomain(*table_, tensors())).store_in(held_graph());
}

}  // namespace metafx::detail
