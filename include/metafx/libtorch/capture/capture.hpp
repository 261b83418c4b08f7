#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <metafx/ir/graph.hpp>
#include <metafx/libtorch/aten/arguments.hpp>
#include <metafx/libtorch/capture/model_recorder.hpp>
#include <metafx/libtorch/run/executable.hpp>
#include <metafx/ops/default_ops.hpp>
#include <metafx/step/step.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

// The results of each node of a forward graph, by id.
using SeenResults = std::vector<std::vector<MetaTensor>>;

class OriginObserver {
 public:
  OriginObserver(JointRecorder& recorder, SeenResults* seen) : recorder_(&recorder), seen_(seen) {}

  void before(AnyNode node) const { recorder_->set_origin(node.origin()); }

  void after(AnyNode node, std::span<const c10::IValue> results) const {
    if (seen_ == nullptr || recorder_->phase() != Phase::Forward || node.origin() == NodeId::None) return;
    std::vector<MetaTensor>& metas = (*seen_)[to_index(node.origin())];
    metas.clear();
    for (const c10::IValue& result : results)
      metas.push_back(result.isTensor() ? traced_meta(result.toTensor()) : MetaTensor{});
  }

 private:
  JointRecorder* recorder_;
  SeenResults* seen_;
};

// The data-less tensor for each input and attribute of a graph.
class GraphSources {
 public:
  explicit GraphSources(JointRecorder& recorder) : recorder_(&recorder) {}

  at::Tensor operator()(AnyNode node) {
    at::Tensor& tensor = tensors_[{node.is<GetAttr>(), node.is<GetAttr>() ? node.target() : std::string(node.name())}];
    if (tensor.defined()) return tensor;
    c10::Storage& storage = storages_[node.output().storage];
    tensor =
        recorder_->make_source(node.target(), node.output(), node.role().value_or(Role::Input), node.id(), storage);
    storage = tensor.storage();
    return tensor;
  }

 private:
  JointRecorder* recorder_;
  std::map<std::pair<bool, std::string>, at::Tensor> tensors_;
  std::map<StorageId, c10::Storage> storages_;
};

inline AnyGraph record_joint(const AnyGraph& forward, JointRecorder& recorder, SeenResults* seen = nullptr) {
  require_metadata(forward);
  const auto stand_in = [&](AnyNode node, std::span<const c10::IValue> operands) {
    return recorder.stand_in({node.op(), std::vector<CallOperand>(operands.begin(), operands.end())},
                             forward.node(node.origin()).outputs());
  };
  auto executable = std::make_shared<const Executable>(forward, stand_in);
  GraphSources sources(recorder);
  Tensors inputs;
  for (const AnyNode node : placeholders(forward)) inputs.push_back(sources(node));
  const auto attributes = [&](AnyNode node) { return sources(forward.node(node.origin())); };
  Tensors outputs =
      Executable::run(std::move(executable), inputs, at::kCPU, attributes, OriginObserver(recorder, seen));
  std::erase_if(outputs, [](const at::Tensor& output) { return !output.defined(); });
  return recorder.finish(std::move(outputs), forward);
}

inline AnyGraph capture_joint(const AnyGraph& forward, const OpTable& table, const StepOptions& options,
                              SeenResults* seen = nullptr) {
  JointRecorder recorder(table, options);
  return record_joint(forward, recorder, seen);
}

// Autocast and a GPU's kernels give calls other dtypes and strides than the graph has. Storage ids stay.
inline void adopt_results(AnyGraph& forward, SeenResults seen) {
  forward.set_metadata([&](AnyNode node) -> MetaTensors {
    std::vector<MetaTensor>& results = seen[to_index(node.id())];
    if (!node.is_call() || !std::ranges::equal(results, node.outputs(), {}, &MetaTensor::sizes, &MetaTensor::sizes)) {
      results.assign(node.outputs().begin(), node.outputs().end());
    }
    for (std::size_t i = 0; i < results.size(); ++i) results[i].storage = node.output(i).storage;
    return results;
  });
}

}  // namespace detail

/// Runs one step of `model(args...)` without data, and returns its graphs. Each `MetaArg`, `MetaTensor` or tensor among
/// `args` becomes an input, and the rest are passed as they are. The model is left untouched.
template <class Ops = DefaultOps, Model M, class... Args>
Step<Ops> capture_step(M&& model, const StepOptions& options, Args&&... args) {
  auto& root = detail::unwrap_model(model);
  detail::StepRecorder recorder(OpTable::of<Ops>(), options, detail::inventory_of(root));
  const auto make_input = [&](const auto& tensor) { return recorder.make_input(tensor); };
  auto [forward, joint] = recorder.finish_step(detail::call_with_inputs(root, make_input, std::forward<Args>(args)...));
  return {Graph<Ops>(std::move(forward)), Graph<Ops>(std::move(joint)), options};
}

/// Captures a training step of `model(args...)`.
template <class Ops = DefaultOps, Model M, class... Args>
  requires detail::NoneIs<StepOptions, Args...>
Step<Ops> capture_step(M&& model, Args&&... args) {
  return capture_step<Ops>(std::forward<M>(model), StepOptions{}, std::forward<Args>(args)...);
}

/// Runs one step of a forward graph without data. Its values are freed after their last use.
template <class Ops>
Step<Ops> capture_step(Graph<Ops> forward, const StepOptions& options = {}) {
  const bool results_differ = options.autocast || options.device.kind != Device::CPU;
  detail::SeenResults seen(results_differ ? forward.id_limit() : 0);
  Graph<Ops> joint(detail::capture_joint(forward, OpTable::of<Ops>(), options, results_differ ? &seen : nullptr));
  if (results_differ) detail::adopt_results(forward, std::move(seen));
  return {std::move(forward), std::move(joint), options};
}

/// The kernels of `model(args...).sum().backward()`, with a placeholder for each input and weight. Nothing is
/// allocated.
template <class Ops = DefaultOps, Model M, class... Args>
Graph<Ops> meta_trace(M&& model, Args&&... args) {
  return capture_step<Ops>(std::forward<M>(model), std::forward<Args>(args)...).joint;
}

}  // namespace metafx
