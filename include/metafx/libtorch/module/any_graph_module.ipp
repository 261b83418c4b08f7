#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/module/any_graph_module.hpp>
#endif

#include <algorithm>
#include <map>
#include <memory>
#include <metafx/analysis/shapes.hpp>
#include <metafx/ir/verify.hpp>
#include <metafx/libtorch/codegen/code.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/module/module_state.hpp>
#include <metafx/libtorch/module/planned_graph.hpp>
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
  traces_.follow_mode(held_graph(), is_training());
  if (plan_ && at::GradMode::is_enabled()) return (this->*forward_planned_)(inputs, given, std::move(lock));
  if (!traces_.is_compiled(held_graph())) recompile();
  const std::shared_ptr<const BoundGraph> bound = traces_.bound_for(held_graph(), given);
  lock.unlock();
  return bound->run(inputs);
}

METAFX_INLINE Flattened AnyGraphModule::forward_planned(const Tensors& inputs, MetaTensors given, Lock lock) {
  if (planned_revision_ != held_graph().revision()) apply_plan(*plan_);
  check_plan_inputs(*plan_, given);
  const std::shared_ptr<const PlannedGraph> planned = planned_;
  lock.unlock();
  return planned->run(inputs, given);
}

METAFX_INLINE void AnyGraphModule::recompile() {
  const std::scoped_lock lock(mutex_);
  verify(graph());
  const auto is_known = [](AnyNode node) { return node.has_metadata() || !node.role(); };
  if (!held_graph().has_metadata() && std::ranges::all_of(held_graph().all_nodes(), is_known))
    propagate(input_metadata(held_graph()));
  traces_.compile(held_graph());
  register_tensors();
}

METAFX_INLINE void AnyGraphModule::apply_plan(Plan plan) {
  const std::scoped_lock lock(mutex_);
  specialize();
  planned_ = std::make_shared<const PlannedGraph>(held_graph(), tensors(), *table_, plan);
  planned_revision_ = held_graph().revision();
  plan_ = std::move(plan);
  forward_planned_ = &AnyGraphModule::forward_planned;
}

METAFX_INLINE void AnyGraphModule::clear_plan() {
  const std::scoped_lock lock(mutex_);
  plan_.reset();
  planned_.reset();
}

METAFX_INLINE void AnyGraphModule::specialize(std::span<const MetaArg> inputs) {
  const std::scoped_lock lock(mutex_);
  AnyGraph& held = held_graph();
  std::vector<MetaTensor> given;
  for (const MetaArg& input : inputs) given.push_back(on_cpu(input.tensor));
  if (given.empty() && has_graph()) given = input_metadata(held);
  traces_.capture_first(held, given, is_training());
  traces_.follow_mode(held, is_training());
  traces_.specialize(held, given, is_training());
  verify(held);
  propagate(given);
  recompile();
}

METAFX_INLINE std::string AnyGraphModule::code() const { return generate_code(graph(), name()); }

METAFX_INLINE void AnyGraphModule::train_source(bool on) {
  traces_.train_source(on);
  if (traces_.can_follow_mode(held_graph())) traces_.follow_mode(held_graph(), on);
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
