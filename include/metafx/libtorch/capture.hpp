#pragma once

#include <cstddef>
#include <map>
#include <metafx/analysis/step.hpp>
#include <metafx/libtorch/aten_domain.hpp>
#include <metafx/libtorch/model.hpp>
#include <metafx/libtorch/model_recorder.hpp>
#include <metafx/ops/default_ops.hpp>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

inline void declare_state(ModelRecorder& recorder, const torch::nn::Module& module) {
  for (const auto& item : module.named_parameters()) recorder.declare(item.key(), item.value(), Role::Parameter);
  for (const auto& item : module.named_buffers()) recorder.declare(item.key(), item.value(), Role::Buffer);
  recorder.declare_module("", class_name(module));
  for (const auto& item : module.named_modules("", false))
    recorder.declare_module(item.key(), class_name(*item.value()));
}

template <class Model, class... Args>
std::vector<at::Tensor> run_forward(ModelRecorder& recorder, Model& model, Args&&... args) {
  const auto make_input = [&](const auto& tensor) { return recorder.make_input(tensor); };
  // Braces make the inputs from left to right.
  std::tuple<decltype(with_inputs(std::forward<Args>(args), make_input))...> inputs{
      with_inputs(std::forward<Args>(args), make_input)...};
  std::vector<at::Tensor> outputs;
  flatten_into(outputs, std::apply([&](auto&... input) { return call_model(model, input...); }, inputs));
  return outputs;
}

class OriginObserver {
 public:
  explicit OriginObserver(JointRecorder& recorder) : recorder_(&recorder) {}

  void before(AnyNode node) const { recorder_->begin_origin(node.id()); }
  void after(AnyNode /*node*/, std::span<const c10::IValue> /*results*/) const { recorder_->end_origin(); }

 private:
  JointRecorder* recorder_;
};

// The data-less tensor for each input and attribute of a graph.
class GraphSources {
 public:
  explicit GraphSources(JointRecorder& recorder) : recorder_(&recorder) {}

  at::Tensor operator()(AnyNode node) {
    if (node.is<GetAttr>() && node.uses().empty()) return {};
    at::Tensor& tensor = tensors_[{node.is<GetAttr>(), node.is<GetAttr>() ? node.target() : std::string(node.name())}];
    if (tensor.defined()) return tensor;
    c10::Storage& storage = storages_[node.output().storage];
    tensor = recorder_->make_source(node.target(), node.output(), node.role().value_or(Role::Input), storage);
    storage = tensor.storage();
    return tensor;
  }

 private:
  JointRecorder* recorder_;
  std::map<std::pair<bool, std::string>, at::Tensor> tensors_;
  std::map<StorageId, c10::Storage> storages_;
};

inline AnyGraph capture_joint(const AnyGraph& forward, const OpTable& table, const StepOptions& options) {
  require_metadata(forward);
  verify(forward);
  JointRecorder recorder(table, options);
  GraphSources sources(recorder);
  std::vector<c10::IValue> inputs;
  for (const AnyNode node : forward.nodes()) {
    if (node.is<Placeholder>()) inputs.emplace_back(sources(node));
  }
  std::vector<at::Tensor> outputs;
  Interpreter interpreter(AtenDomain(std::ref(sources)), OriginObserver(recorder));
  flatten_into(outputs, tensors_among(interpreter.run(forward, inputs)));
  return recorder.finish(std::move(outputs), forward);
}

}  // namespace detail

class ExportedProgram;

/// Something that `capture_step` can run: a `torch::nn` module, a holder of or pointer to one, or a callable.
template <class T>
concept Model =
    !std::derived_from<std::remove_cvref_t<T>, AnyGraph> && !std::same_as<std::remove_cvref_t<T>, ExportedProgram>;

/// Runs one step of `model(args...)` without data, and returns its graphs. Each `MetaTensor` or tensor among
/// `args` becomes an input, and the rest are passed as they are. The model is left untouched.
template <class Ops = DefaultOps, Model M, class... Args>
Step<Ops> capture_step(M&& model, StepOptions options, Args&&... args) {
  auto& root = detail::unwrap_model(model);
  detail::ModelRecorder recorder(OpTable::of<Ops>(), options);
  if constexpr (detail::ModuleObject<decltype(root)>) detail::declare_state(recorder, root);
  auto [forward, joint] = recorder.finish_step(detail::run_forward(recorder, root, std::forward<Args>(args)...));
  return {Graph<Ops>(std::move(forward)), Graph<Ops>(std::move(joint)), options};
}

/// Captures a training step of `model(args...)`.
template <class Ops = DefaultOps, Model M, class... Args>
  requires(!(std::same_as<std::remove_cvref_t<Args>, StepOptions> || ...))
Step<Ops> capture_step(M&& model, Args&&... args) {
  return capture_step<Ops>(std::forward<M>(model), StepOptions{}, std::forward<Args>(args)...);
}

/// Runs one step of a forward graph without data. Its values are freed after their last use.
template <class Ops>
Step<Ops> capture_step(Graph<Ops> forward, StepOptions options = {}) {
  Graph<Ops> joint(detail::capture_joint(forward, OpTable::of<Ops>(), options));
  return {std::move(forward), std::move(joint), options};
}

}  // namespace metafx
