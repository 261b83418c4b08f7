#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <metafx/libtorch/module/bound_graph.hpp>
#include <metafx/libtorch/module/planned_passes.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <metafx/plan/plan.hpp>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// A graph with its tensors and a plan. It runs only what the plan was made for.
class PlannedGraph : public std::enable_shared_from_this<PlannedGraph> {
 public:
  PlannedGraph(const AnyGraph& graph, const NamedTensors& tensors, const OpTable& table, const Plan& plan)
      : forward_(checked_forward(graph, plan)),
        bound_(forward_, tensors, input_metadata(graph)),
        table_(&table),
        options_(plan.options) {
    const auto* dropped = std::get_if<DroppedResults>(&plan.recomputation);
    if (dropped == nullptr) return;
    dropped_ = *dropped;
    usual_ = std::make_shared<const PlannedJoint>(forward_, table, options_, dropped_,
                                                  OutputGradients{.likely_loss = options_.loss});
    std::vector<Gradient> gradients = usual_->graph().annotations().gradients;
    // Backward's kernels got their ids in the order in which they run.
    std::ranges::stable_sort(gradients, {}, [](const Gradient& gradient) { return gradient.value.node; });
    for (const Gradient& gradient : gradients) gradient_order_.push_back(usual_->graph().node(gradient.of).origin());
  }

  [[nodiscard]] bool takes(MetaTensors inputs) const { return bound_.takes(inputs); }

  [[nodiscard]] Flattened run(const Tensors& inputs) const {
    const at::Device device = bound_.device_for(inputs);
    check_plan_kernels(options_, device.is_cuda() ? Device::CUDA : Device::CPU, current_autocast(device.type()));
    const Tensors sources = sources_for(inputs);
    if (usual_ == nullptr) return bound_.run(inputs);
    return {with_absent_results(run_kernels(sources, device)), bound_.result_paths()};
  }

 private:
  // All that lasts from one forward to the end of its backward.
  struct StepState {
    StepState(std::shared_ptr<const PlannedGraph> owner, at::Device place) : graph(std::move(owner)), device(place) {}

    std::shared_ptr<const PlannedGraph> graph;
    at::Device device;
    // What each node gives the next. It keeps them all on their device's thread.
    at::Tensor token = at::empty({0}, at::TensorOptions(device));
    std::optional<SavedForBackward> saved{std::in_place};
    std::optional<PlannedBackward> backward;
  };

  // One link of a chain in autograd's graph. Each hands on one gradient, so that is accumulated, and its hooks run, as
  // soon as it is ready.
  class GradientNode final : public AutogradNode {
   public:
    GradientNode(std::vector<AutogradEdge> edges, std::shared_ptr<StepState> state, std::size_t position)
        : AutogradNode(std::move(edges)), state_(std::move(state)), position_(position) {}

    [[nodiscard]] std::string name() const override { return "metafx::PlannedBackward"; }
    void will_release_variables() override { is_last_time_ = true; }

   protected:
    Tensors apply(Tensors&& gradients) override {
      if (position_ == 0) begin(std::move(gradients));
      const std::vector<NodeId>& order = state_->graph->gradient_order_;
      Tensors outgoing;
      outgoing.push_back(state_->backward->gradient_of(order[position_]));
      if (position_ + 1 < order.size()) {
        outgoing.push_back(state_->token);
      } else {
        state_->backward.reset();
      }
      return outgoing;
    }

   private:
    void begin(Tensors gradients) {
      std::optional<SavedForBackward>& saved = state_->saved;
      require<Error>(saved.has_value(), "backward has run through the plan already: pass retain_graph the first time");
      require<Error>(!at::GradMode::is_enabled(), "a plan gives no gradient of a gradient: clear it first");
      require<Error>(
          saved->versions.are_reads_unchanged(),
          "an input, weight or output that the plan's backward needs has been changed in place since forward");
      auto joint = state_->graph->joint_for(gradients);
      SavedForBackward taken = is_last_time_ ? *std::exchange(saved, std::nullopt) : *saved;
      state_->backward.emplace(std::move(joint), state_->device, std::move(taken), std::move(gradients));
    }

    std::shared_ptr<StepState> state_;
    std::size_t position_;
    bool is_last_time_ = false;
  };

  static AnyGraph checked_forward(const AnyGraph& graph, const Plan& plan) {
    require<Error>(!plan.options.inference, "the plan is for inference, which needs none");
    return planned_forward(graph, plan);
  }

  [[nodiscard]] Tensors sources_for(const Tensors& inputs) const {
    Tensors sources = bound_.attributes();
    auto input = inputs.begin();
    for (const AnyNode node : forward_.all_nodes()) {
      at::Tensor& source = sources[to_index(node.id())];
      if (node.is<Placeholder>()) source = *input++;
      if (!node.is<GetAttr>() || !source.defined()) continue;
      const MetaTensor now = meta_of(source);
      require<Error>(are_alike({&now, 1}, node.outputs()) && are_used_alike({&now, 1}, node.outputs()),
                     "the plan is for another graph: ", node.target(), " has been frozen, thawed or converted since");
    }
    return sources;
  }

  [[nodiscard]] Tensors with_absent_results(Tensors outputs) const {
    for (std::size_t i = 0; i < forward_.results().size(); ++i) {
      const MetaTensor result = forward_.metadata(forward_.results()[i]);
      if (!result.defined() || result.number) outputs.emplace(outputs.begin() + static_cast<std::ptrdiff_t>(i));
    }
    return outputs;
  }

  // Returns the outputs that are tensors.
  [[nodiscard]] Tensors run_kernels(std::span<const at::Tensor> sources, at::Device device) const {
    const auto state = std::make_shared<StepState>(shared_from_this(), device);
    Tensors outputs = run_planned_forward(*usual_, sources, device, *state->saved);

    AutogradEdge first;
    for (std::size_t position = gradient_order_.size(); position-- > 0;) {
      std::vector<AutogradEdge> edges(first.is_valid() ? 2 : 1);
      edges.front() = torch::autograd::impl::gradient_edge(sources[to_index(gradient_order_[position])]);
      if (first.is_valid()) edges.back() = {first.function, first.function->add_input_metadata(state->token)};
      first = {make_autograd_node<GradientNode>(std::move(edges), state, position), 0};
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = outputs[i].tensor_data();
      if (first.is_valid() && usual_->output_gradients.needs_gradient[i] != 0)
        torch::autograd::create_gradient_edge(outputs[i], first.function);
    }
    return outputs;
  }

  // Autograd picks its kernels by the strides of a gradient, so each layout has a graph of its own.
  std::shared_ptr<const PlannedJoint> joint_for(const Tensors& gradients) const {
    OutputGradients given{.layouts = std::vector<MetaTensor>()};
    for (const at::Tensor& gradient : gradients)
      given.layouts->push_back(OutputGradients::layout_of(meta_of(gradient)));
    if (given.layouts == usual_->output_gradients.layouts) return usual_;
    const std::scoped_lock lock(mutex_);
    const auto known =
        std::ranges::find(others_, given.layouts, [](const auto& other) { return other->output_gradients.layouts; });
    if (known != others_.end()) return *known;
    if (others_.size() == most_others) others_.pop_front();
    return others_.emplace_back(
        std::make_shared<const PlannedJoint>(forward_, *table_, options_, dropped_, std::move(given)));
  }

  static constexpr std::size_t most_others = 8;

  // With the plan's regions, if it has any.
  AnyGraph forward_;
  BoundGraph bound_;
  const OpTable* table_;
  StepOptions options_;

  // The rest is for a plan that drops results.
  DroppedResults dropped_;
  // For a gradient of every output. Forward always runs from it, as the others need no more than it keeps.
  std::shared_ptr<const PlannedJoint> usual_;
  // The forward graph's sources, in the order in which their gradients are ready.
  std::vector<NodeId> gradient_order_;
  mutable std::mutex mutex_;
  mutable std::deque<std::shared_ptr<const PlannedJoint>> others_;
};

}  // namespace metafx::detail
