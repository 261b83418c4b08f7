#pragma once

// It needs no hook for saved tensors, which would be one for the whole process. The function runs with gradients as
// usual, and its part of autograd's graph is then replaced by one node, which has the same edges to the rest.

#ifdef METAFX_COMPILED
#include <metafx/libtorch/run/checkpoint.hpp>
#endif

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/aten/model.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/libtorch/run/effect_log.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>

namespace metafx::detail {

// The thread's autocast settings, to be set again later.
struct Autocasts {
  std::optional<DType> cpu = current_autocast(at::kCPU);
  std::optional<DType> cuda = current_autocast(at::kCUDA);

  // A cached cast would tie one run to the graph of another, so there are none.
  [[nodiscard]] Tensors run(const std::function<Tensors()>& function) const {
    const AutocastScope on_cpu(at::kCPU, cpu);
    const AutocastScope on_cuda(at::kCUDA, cuda);
    return function();
  }
};

// All that a checkpoint holds from forward to backward.
struct Replay {
  std::function<Tensors()> function{};
  Autocasts autocasts{};
  SideEffects effects{};
  SequenceRange first_run{};
  // The node's own edges may be cut, by a checkpoint around this one.
  std::vector<AutogradEdge> boundary{};
  // The positions of the results that need a gradient, and their sizes.
  std::vector<std::pair<std::size_t, std::vector<std::int64_t>>> results{};
  std::size_t number_in_trace = 0;
};

class CheckpointBackward final : public AutogradNode {
 public:
  explicit CheckpointBackward(Replay replay) : AutogradNode(std::vector(replay.boundary)), replay_(std::move(replay)) {}

  [[nodiscard]] std::string name() const override { return "metafx::CheckpointBackward"; }
  void release_variables() override { replay_.reset(); }

 protected:
  Tensors apply(Tensors&& gradients) override {
    require<CheckpointError>(replay_.has_value(),
                             "checkpoint: backward has run through it already: pass retain_graph the first time");
    require<CheckpointError>(
        replay_->effects.are_reads_unchanged(),
        "checkpoint: a tensor that its function reads, or returns twice, has been changed in place since");
    Tensors outgoing;
    replay_->effects.restore_during([&] { outgoing = differentiate(std::move(gradients)); });
    return outgoing;
  }

 private:
  Tensors recompute() {
    const at::AutoGradMode with_gradients(true);
    Tensors results;
    const auto run = [&] { results = replay_->autocasts.run(replay_->function); };
    TraceEvents* events = current_hooks().events;
    if (events != nullptr) {
      events->replay_checkpoint(replay_->number_in_trace, run);
    } else {
      run();
    }
    return results;
  }

  Tensors differentiate(Tensors gradients) {
    SequenceRange second_run;
    Tensors results = recompute();
    second_run.end();

    std::vector<AutogradEdge> roots;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const auto& [position, sizes] = replay_->results[i];
      require<CheckpointError>(
          position < results.size() && results[position].requires_grad() && results[position].sizes() == sizes,
          "checkpoint: its function gave other results when it was run again");
      if (gradients[i].defined()) roots.push_back(torch::autograd::impl::gradient_edge(results[position]));
    }
    std::erase_if(gradients, [](const at::Tensor& gradient) { return !gradient.defined(); });
    const auto is_inside = [&](const AutogradNode* node) {
      return second_run.made(node) || replay_->first_run.made(node);
    };
    const std::vector<AutogradNode*> nodes = nodes_behind(results, is_inside);
    check_boundary(edges_leaving(nodes, is_inside));
    // These keep the nodes alive, and none of the results.
    std::vector<AutogradEdge> anchors;
    for (const at::Tensor& result : results) anchors.emplace_back(result.grad_fn(), 0);
    results.clear();

    if (roots.empty()) return Tensors(num_outputs());
    const Cut cut(nodes, replay_->boundary);
    const bool is_higher_order = at::GradMode::is_enabled();
    return torch::autograd::Engine::get_default_engine().execute(roots, gradients, is_higher_order, is_higher_order,
                                                                 false, cut.ends());
  }

  void check_boundary(const std::vector<AutogradEdge>& boundary) const {
    const std::unordered_set<AutogradEdge> known(replay_->boundary.begin(), replay_->boundary.end());
    require<CheckpointError>(
        std::ranges::all_of(boundary, [&](const AutogradEdge& edge) { return known.contains(edge); }),
        "checkpoint: when it was run again, its function used other tensors that need a gradient");
  }

  std::optional<Replay> replay_;
};

// Gives the results that `replay.first_run` made one node in the place of their history. Returns whether there were
// any.
inline bool replace_history(Tensors& results, Replay replay) {
  const SequenceRange range = replay.first_run;
  const auto is_inside = [&](const AutogradNode* node) { return range.made(node); };
  replay.boundary = edges_leaving(nodes_behind(results, is_inside), is_inside);
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_inside(results[i].grad_fn().get())) continue;
    positions.push_back(i);
    replay.results.emplace_back(i, results[i].sizes().vec());
  }
  if (positions.empty()) return false;
  // Autograd will not know that two results share memory, so a write to one must be an error.
  for (const std::size_t i : positions) {
    const auto is_alias = [&](std::size_t other) {
      return other != i && results[other].has_storage() && shares_storage(results[i], results[other]);
    };
    const c10::VariableVersion& counter = results[i].unsafeGetTensorImpl()->version_counter();
    if (results[i].has_storage() && std::ranges::any_of(positions, is_alias))
      replay.effects.reads.push_back({counter, counter.current_version()});
  }
  const auto node = make_autograd_node<CheckpointBackward>(std::move(replay));
  for (const std::size_t i : positions) {
    results[i] = results[i].tensor_data();
    torch::autograd::create_gradient_edge(results[i], node);
  }
  return true;
}

METAFX_INLINE Tensors run_checkpointed(const std::function<Tensors()>& first, std::function<Tensors()> again,
                                       Tensors inputs) {
  TraceEvents* events = current_hooks().events;
  const std::size_t number = events != nullptr ? events->enter_checkpoint() : 0;
  Tensors kept;
  const auto leave = c10::make_scope_exit([&] {
    if (events != nullptr) events->leave_checkpoint(number, kept);
  });
  if (!at::GradMode::is_enabled() || (events != nullptr && !events->runs_backward())) return first();

  Replay replay{.function = std::move(again), .number_in_trace = number};
  Tensors results;
  {
    EffectLog log;
    results = replay.autocasts.run(first);
    replay.first_run.end();
    replay.effects = log.take_effects();
    for (const at::Tensor& written : log.written()) {
      require<CheckpointError>(
          !replay.first_run.made(written.grad_fn().get()),
          "checkpoint: its function changes in place a tensor from outside that needs a gradient: clone it first");
    }
  }
  for (const SideEffects::Write& write : replay.effects.writes) inputs.push_back(write.values);
  if (replace_history(results, std::move(replay))) kept = std::move(inputs);
  return results;
}

}  // namespace metafx::detail
