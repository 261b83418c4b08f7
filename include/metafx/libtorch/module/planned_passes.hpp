#pragma once

// The two passes of a step whose plan drops results: forward at once, and backward as autograd asks for it.

#include <ATen/Context.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <metafx/libtorch/module/joint_run.hpp>
#include <metafx/libtorch/run/effect_log.hpp>
#include <metafx/plan/activations.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// A joint graph that drops results, for one layout of the outputs' gradients.
struct PlannedJoint {
  PlannedJoint(const AnyGraph& forward, const OpTable& table, const StepOptions& options, const DroppedResults& dropped,
               OutputGradients gradients)
      : output_gradients(std::move(gradients)),
        prepared(forward, table, {.device = options.device, .autocast = options.autocast}, &dropped, &output_gradients),
        is_read_by_backward(graph().storage_limit()) {
    for (const AnyNode node : graph().nodes()) {
      if (is_before_backward(node)) continue;
      for (const Operand& operand : node.operands()) {
        if (operand.value()) is_read_by_backward[static_cast<std::size_t>(graph().metadata(operand).storage)] = 1;
      }
    }
    for (const auto [node, of] : graph().annotations().redraws) first_draw_of.emplace(node, of);
  }

  [[nodiscard]] const AnyGraph& graph() const { return prepared.graph; }

  OutputGradients output_gradients;
  PreparedJoint prepared;
  // By storage.
  std::vector<char> is_read_by_backward;
  // For each random kernel that runs again, the kernel of forward that it repeats.
  std::map<NodeId, NodeId> first_draw_of;
};

// What forward leaves for backward. Forward's nodes have the same ids whatever gradients backward starts from.
struct SavedForBackward {
  std::map<NodeId, Stack> results;
  // The generator as it was before each random kernel that runs again.
  std::map<NodeId, SideEffects> draws;
  SideEffects versions;
};

inline bool is_in_forward(AnyNode node) { return is_before_backward(node) && !node.is<Output>(); }

inline void save_results(const PlannedJoint& joint, AnyNode node, std::span<const c10::IValue> results,
                         SavedForBackward& saved) {
  if (node.role() == Role::Gradient) return;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (joint.is_read_by_backward[static_cast<std::size_t>(node.output(i).storage)] == 0) continue;
    Stack& kept = saved.results[node.id()];
    kept.resize(results.size());
    kept[i] = results[i];
  }
}

inline void save_versions(SavedForBackward& saved) {
  for (const auto& [node, results] : saved.results) {
    for (const at::Tensor& tensor : tensors_among(results)) {
      if (!tensor.defined() || tensor.is_inference()) continue;
      const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
      saved.versions.reads.push_back({counter, counter.current_version()});
    }
  }
}

// `sources` has the tensor for each input and attribute, by its node in the forward graph. Returns the outputs.
inline Tensors run_planned_forward(const PlannedJoint& joint, std::span<const at::Tensor> sources, at::Device device,
                                   SavedForBackward& saved) {
  const BelowAutograd below_autograd(device);
  const std::vector<Value>& returned = joint.graph().annotations().model_outputs;
  Tensors outputs(returned.size());
  const auto keep = [&](AnyNode node, std::span<const c10::IValue> results) {
    save_results(joint, node, results, saved);
    for (std::size_t i = 0; i < returned.size(); ++i) {
      if (returned[i].node == node.id()) outputs[i] = results[returned[i].index].toTensor();
    }
  };
  const auto input_for = [&](AnyNode node) -> c10::IValue {
    if (!node.is<Placeholder>() || node.role() == Role::Gradient) return {};
    if (node.origin() == NodeId::None) return joint.prepared.constants.at(node.id()).tensor_data();
    return sources[to_index(node.origin())].tensor_data();
  };

  for (const auto& [repeat, first] : joint.first_draw_of) saved.draws.try_emplace(first);
  JointRun run(joint.prepared, device, {.on_after = keep});
  while (is_in_forward(run.next())) {
    if (const auto draw = saved.draws.find(run.next().id()); draw != saved.draws.end()) {
      const at::Generator generator = at::globalContext().defaultGenerator(device);
      draw->second.draws.push_back({generator, SideEffects::state_of(generator)});
    }
    run.step(input_for(run.next()));
  }
  save_versions(saved);
  return outputs;
}

// Runs backward only as far as the gradient that autograd asks for.
class PlannedBackward {
 public:
  // Takes up where forward ended. `gradients` are those of the outputs, of which some may be undefined.
  PlannedBackward(std::shared_ptr<const PlannedJoint> joint, at::Device device, SavedForBackward saved,
                  Tensors gradients)
      : joint_(std::move(joint)), device_(device), draws_(std::move(saved.draws)), run_(joint_->prepared, device) {
    std::erase_if(gradients, [](const at::Tensor& gradient) { return !gradient.defined(); });
    for (auto gradient = gradients.begin(); is_in_forward(run_.next());) {
      const AnyNode node = run_.next();
      if (node.role() == Role::Gradient) {
        run_.step(std::move(*gradient++));
      } else {
        auto kept = saved.results.extract(node.id());
        run_.skip(kept ? std::move(kept.mapped()) : Stack(node.outputs().size()));
      }
    }
  }

  // Gives up the gradient of the forward graph's node `source`. It may be undefined.
  at::Tensor gradient_of(NodeId source) {
    const AnyGraph& graph = joint_->graph();
    const std::vector<Gradient>& gradients = graph.annotations().gradients;
    const auto found =
        std::ranges::find(gradients, source, [&](const Gradient& one) { return graph.node(one.of).origin(); });
    if (found == gradients.end()) return {};
    const BelowAutograd below_autograd(device_);
    while (!run_.has_run(found->value.node)) step();
    return run_.take(found->value).toTensor();
  }

 private:
  void step() {
    const auto first = joint_->first_draw_of.find(run_.next().id());
    if (first == joint_->first_draw_of.end()) return run_.step();
    draws_.at(first->second).restore_during([&] { run_.step(); });
  }

  std::shared_ptr<const PlannedJoint> joint_;
  at::Device device_;
  std::map<NodeId, SideEffects> draws_;
  JointRun run_;
};

}  // namespace metafx::detail
