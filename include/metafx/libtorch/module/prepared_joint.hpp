#pragma once

// A joint graph that a plan has rewritten, made ready to run: forward at once, and backward as autograd asks for it.

#include <ATen/Context.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// A joint graph has autograd's kernels and autocast's casts in it already.
struct Unrecorded {
  explicit Unrecorded(at::Device device) : no_autocast(device.type(), std::nullopt) {}
  at::NoGradGuard no_grad;
  AutocastScope no_autocast;
};

// What the domains of a joint graph share: it has no attributes, and its prepared calls have their numbers.
struct JointDomain {
  using Tensor = c10::IValue;
  static Tensor placeholder(AnyNode /*node*/, const Tensor& input) { return input; }
  static Tensor get_attr(AnyNode /*node*/) { return {}; }
  static Tensor number(Scalar /*value*/) { return {}; }
};

// By node.
inline std::vector<std::optional<PreparedCall>> prepare_kernels(const AnyGraph& joint) {
  std::vector<std::optional<PreparedCall>> calls(joint.id_limit());
  for (const AnyNode node : joint.nodes()) {
    if (node.is_call()) calls[to_index(node.id())] = prepare_call(node.op(), node.operands());
  }
  return calls;
}

struct KernelGraph {
  KernelGraph(const AnyGraph& forward, const OpTable& table, const StepOptions& options, const DroppedResults& dropped,
              OutputGradients output_gradients)
      : given(std::move(output_gradients)) {
    const AutocastScope as_the_options_say(at::kCPU, std::nullopt);
    JointRecorder recorder(table, {.device = options.device, .autocast = options.autocast});
    recorder.start_backward_from(&given);
    graph = rematerialize(forward, record_joint(forward, recorder), dropped);
    constants = recorder.take_constants();
    require<Error>(runs_kernel_by_kernel(graph), "this step cannot run kernel by kernel: make the plan anew");
    calls = prepare_kernels(graph);
    is_kept.resize(graph.storage_limit());
    for (const AnyNode node : graph.nodes()) {
      for (const Operand& operand : is_before_backward(node) ? std::span<const Operand>() : node.operands()) {
        if (operand.value()) is_kept[static_cast<std::size_t>(graph.metadata(operand).storage)] = 1;
      }
    }
    for (const auto [node, of] : graph.annotations().redraws) drawn_by.emplace(node, of);
  }

  OutputGradients given;
  AnyGraph graph;
  std::map<NodeId, at::Tensor> constants;
  // By node.
  std::vector<std::optional<PreparedCall>> calls;
  std::map<NodeId, NodeId> drawn_by;
  // By storage: whether backward reads it.
  std::vector<char> is_kept;
};

// What forward leaves for backward. Forward's nodes have the same ids whatever gradients backward starts from.
struct Handover {
  std::map<NodeId, std::vector<c10::IValue>> results;
  // The generator as it was before each random kernel that runs again.
  std::map<NodeId, SideEffects> draws;
  SideEffects versions;
};

// One run of a part of a kernel graph. A tensor lives until its last reader has run.
class KernelRun {
 public:
  KernelRun(std::shared_ptr<const KernelGraph> kernels, at::Device device, Handover handover = {})
      : kernels_(std::move(kernels)),
        device_(device),
        handover_(std::move(handover)),
        next_(graph().all_nodes().begin()) {}
  KernelRun(const KernelRun&) = delete;
  KernelRun& operator=(const KernelRun&) = delete;
  ~KernelRun() = default;

  // `sources` has the tensor for each input and attribute, by its node in the forward graph. Returns the outputs.
  Tensors forward(std::span<const at::Tensor> sources, Handover& left) {
    const Unrecorded unrecorded(device_);
    const std::vector<Value>& returned = graph().annotations().model_outputs;
    Tensors outputs(returned.size());
    for (const auto& [replay, original] : kernels_->drawn_by) left.draws[original];
    on_results_ = [&](AnyNode node, std::span<const c10::IValue> results) {
      keep(node, results, left);
      for (std::size_t i = 0; i < returned.size(); ++i) {
        if (returned[i].node == node.id()) outputs[i] = results[returned[i].index].toTensor();
      }
    };
    for (; is_before_backward(*next_) && !(*next_).is<Output>(); ++next_) {
      const AnyNode node = *next_;
      if (const auto draw = left.draws.find(node.id()); draw != left.draws.end()) draw->second = generator_state();
      Stepper::run_node(interpreter_, node, environment_,
                        node.is<Placeholder>() ? source_for(node, sources) : c10::IValue());
    }
    on_results_ = nullptr;
    for (const auto& [node, results] : left.results) note_versions(results, left.versions);
    return outputs;
  }

  // Takes up where forward ended. `gradients` are those of the outputs, of which some may be undefined.
  void resume(Tensors gradients) {
    std::erase_if(gradients, [](const at::Tensor& gradient) { return !gradient.defined(); });
    auto gradient = gradients.begin();
    for (is_resuming_ = true; is_before_backward(*next_) && !(*next_).is<Output>(); ++next_) {
      const AnyNode node = *next_;
      c10::IValue input;
      if (node.is<Placeholder>()) input = node.role() == Role::Gradient ? std::move(*gradient++) : handed_over(node)[0];
      Stepper::run_node(interpreter_, node, environment_, input);
    }
    is_resuming_ = false;
  }

  // Runs backward as far as the gradient of the forward graph's node `source`, and gives that up. It may be undefined.
  at::Tensor gradient_of(NodeId source) {
    const auto& gradients = graph().annotations().gradients;
    const auto found =
        std::ranges::find(gradients, source, [&](const Gradient& one) { return graph().node(one.of).origin(); });
    if (found == gradients.end()) return {};
    const Unrecorded unrecorded(device_);
    for (; !environment_.has_run(found->value.node); ++next_) Stepper::run_node(interpreter_, *next_, environment_);
    return environment_.take(found->value).toTensor();
  }

 private:
  struct Kernels : JointDomain {
    void call(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) const {
      run->call(node, operands, results);
    }
    KernelRun* run;
  };

  struct Watcher {
    void before(AnyNode /*node*/) const {}
    void after(AnyNode node, std::span<const c10::IValue> results) const {
      if (run->on_results_) run->on_results_(node, results);
    }
    KernelRun* run;
  };

  [[nodiscard]] const AnyGraph& graph() const { return kernels_->graph; }

  [[nodiscard]] c10::IValue source_for(AnyNode node, std::span<const at::Tensor> sources) const {
    if (node.role() == Role::Gradient) return {};
    const bool is_own = node.origin() == NodeId::None;
    return (is_own ? kernels_->constants.at(node.id()) : sources[to_index(node.origin())]).tensor_data();
  }

  void keep(AnyNode node, std::span<const c10::IValue> results, Handover& left) const {
    for (std::size_t i = 0; i < results.size() && node.role() != Role::Gradient; ++i) {
      if (kernels_->is_kept[static_cast<std::size_t>(node.output(i).storage)] == 0) continue;
      std::vector<c10::IValue>& kept = left.results[node.id()];
      kept.resize(results.size());
      kept[i] = results[i];
    }
  }

  static void note_versions(const std::vector<c10::IValue>& results, SideEffects& versions) {
    for (const at::Tensor& tensor : tensors_among(results)) {
      if (!tensor.defined() || tensor.is_inference()) continue;
      const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
      versions.reads.push_back({counter, counter.current_version()});
    }
  }

  std::vector<c10::IValue> handed_over(AnyNode node) {
    auto found = handover_.results.extract(node.id());
    return found ? std::move(found.mapped()) : std::vector<c10::IValue>(node.outputs().size());
  }

  [[nodiscard]] SideEffects generator_state() const {
    const at::Generator generator = at::globalContext().defaultGenerator(device_);
    return {.draws = {{generator, SideEffects::state_of(generator)}}};
  }

  void call(AnyNode node, std::span<const c10::IValue> operands, std::vector<c10::IValue>& results) {
    const auto run = [&] { kernels_->calls[to_index(node.id())]->run_flat(operands, device_, results); };
    if (is_resuming_) {
      results = handed_over(node);
    } else if (const auto original = kernels_->drawn_by.find(node.id()); original != kernels_->drawn_by.end()) {
      handover_.draws.at(original->second).restore_during(run);
    } else {
      run();
    }
  }

  std::shared_ptr<const KernelGraph> kernels_;
  at::Device device_;
  Handover handover_;
  NodeRange<AnyNode>::Iterator next_;
  Environment<c10::IValue> environment_{graph()};
  Interpreter<Kernels, Watcher> interpreter_{Kernels{{}, this}, Watcher{this}};
  std::function<void(AnyNode, std::span<const c10::IValue>)> on_results_;
  bool is_resuming_ = false;
};

}  // namespace metafx::detail
