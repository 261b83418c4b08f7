#pragma once

// Puts a kernel graph into autograd's graph, as a chain of nodes that each hand on one gradient. So a gradient is
// accumulated, and its hooks run, as soon as it is ready.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <metafx/libtorch/module/prepared_joint.hpp>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

class KernelProgram : public std::enable_shared_from_this<KernelProgram> {
 public:
  KernelProgram(AnyGraph forward, const OpTable& table, StepOptions options, DroppedResults dropped)
      : forward_(std::move(forward)), table_(&table), options_(std::move(options)), dropped_(std::move(dropped)) {
    usual_ = std::make_shared<const KernelGraph>(forward_, table, options_, dropped_,
                                                 OutputGradients{.likely_loss = options_.loss});
    std::vector<Gradient> gradients = usual_->graph.annotations().gradients;
    // Backward's kernels got their ids in the order in which they run.
    std::ranges::stable_sort(gradients, {}, [](const Gradient& gradient) { return gradient.value.node; });
    for (const Gradient& gradient : gradients) turns_.push_back(usual_->graph.node(gradient.of).origin());
  }

  // `sources` has the tensor for each input and attribute, by its node. Returns the outputs that are tensors.
  Tensors run(std::span<const at::Tensor> sources, at::Device device) const {
    const auto pass = std::make_shared<Pass>(shared_from_this(), device);
    Tensors outputs = KernelRun(usual_, device).forward(sources, *pass->handover);
    AutogradEdge first;
    for (std::size_t turn = turns_.size(); turn-- > 0;) {
      std::vector<AutogradEdge> edges(first.is_valid() ? 2 : 1);
      edges.front() = torch::autograd::impl::gradient_edge(sources[to_index(turns_[turn])]);
      if (first.is_valid()) edges.back() = {first.function, first.function->add_input_metadata(pass->token)};
      first = {make_autograd_node<Turn>(std::move(edges), pass, turn), 0};
    }
    std::size_t next = 0;
    for (at::Tensor& output : outputs) {
      const bool needs_gradient = first.is_valid() && usual_->given.needs_gradient[next++] != 0;
      output = output.tensor_data();
      if (needs_gradient) torch::autograd::create_gradient_edge(output, first.function);
    }
    return outputs;
  }

 private:
  // All that lasts from one forward to the end of its backward.
  struct Pass {
    Pass(std::shared_ptr<const KernelProgram> owner, at::Device place) : program(std::move(owner)), device(place) {}

    std::shared_ptr<const KernelProgram> program;
    at::Device device;
    // What each node gives the next. It keeps them all on their device's thread.
    at::Tensor token = at::empty({0}, at::TensorOptions(device));
    std::optional<Handover> handover{std::in_place};
    std::optional<KernelRun> backward;
  };

  class Turn final : public AutogradNode {
   public:
    Turn(std::vector<AutogradEdge> edges, std::shared_ptr<Pass> pass, std::size_t turn)
        : AutogradNode(std::move(edges)), pass_(std::move(pass)), turn_(turn) {}

    [[nodiscard]] std::string name() const override { return "metafx::PlannedBackward"; }
    void will_release_variables() override { is_last_time_ = true; }

   protected:
    Tensors apply(Tensors&& gradients) override {
      if (turn_ == 0) begin(std::move(gradients));
      const std::vector<NodeId>& turns = pass_->program->turns_;
      Tensors outgoing;
      outgoing.push_back(pass_->backward->gradient_of(turns[turn_]));
      turn_ + 1 < turns.size() ? outgoing.push_back(pass_->token) : pass_->backward.reset();
      return outgoing;
    }

   private:
    void begin(Tensors gradients) {
      std::optional<Handover>& handover = pass_->handover;
      require<Error>(handover.has_value(),
                     "backward has run through the plan already: pass retain_graph the first time");
      require<Error>(!at::GradMode::is_enabled(), "a plan gives no gradient of a gradient: clear it first");
      require<Error>(
          handover->versions.are_reads_unchanged(),
          "an input, weight or output that the plan's backward needs has been changed in place since forward");
      auto kernels = pass_->program->kernels_for(gradients);
      pass_->backward.emplace(std::move(kernels), pass_->device,
                              is_last_time_ ? *std::exchange(handover, {}) : *handover);
      pass_->backward->resume(std::move(gradients));
    }

    std::shared_ptr<Pass> pass_;
    std::size_t turn_;
    bool is_last_time_ = false;
  };

  // Autograd picks its kernels by the strides of a gradient, so each layout has a graph of its own.
  std::shared_ptr<const KernelGraph> kernels_for(const Tensors& gradients) const {
    OutputGradients given{.layouts = std::vector<MetaTensor>()};
    for (const at::Tensor& gradient : gradients)
      given.layouts->push_back(OutputGradients::layout_of(meta_of(gradient)));
    if (given.layouts == usual_->given.layouts) return usual_;
    const std::scoped_lock lock(mutex_);
    const auto known =
        std::ranges::find(others_, given.layouts, [](const auto& other) { return other->given.layouts; });
    if (known != others_.end()) return *known;
    if (others_.size() == most_others) others_.pop_front();
    return others_.emplace_back(
        std::make_shared<const KernelGraph>(forward_, *table_, options_, dropped_, std::move(given)));
  }

  static constexpr std::size_t most_others = 8;

  AnyGraph forward_;
  const OpTable* table_;
  StepOptions options_;
  DroppedResults dropped_;
  // For a gradient of every output. Forward always runs from it, as the others need no more than it keeps.
  std::shared_ptr<const KernelGraph> usual_;
  // The forward graph's sources, in the order in which their gradients are ready.
  std::vector<NodeId> turns_;
  mutable std::mutex mutex_;
  mutable std::deque<std::shared_ptr<const KernelGraph>> others_;
};

}  // namespace metafx::detail
