#pragma once

// A step as a chain of stages, between which a checkpoint region may begin or end.

#include <algorithm>
#include <cstddef>
#include <metafx/parallel/rank_steps.hpp>
#include <metafx/plan/activations.hpp>
#include <metafx/plan/problem.hpp>
#include <span>
#include <vector>

namespace metafx::detail {

// Its bytes leave out what is there before the step, and what earlier stages keep.
struct ChainStage {
  // Of its forward.
  double seconds = 0;
  // What it hands to later stages, and what it keeps for backward.
  Int output = 0;
  Int kept = 0;
  // The most that is alive during its forward, and during its backward.
  Int forward = 0;
  Int backward = 0;
  // The gradients that are alive when its backward is about to begin.
  Int waiting = 0;
};

// The stages from `first` to `last`.
struct StageRange {
  std::size_t first;
  std::size_t last;

  friend bool operator==(const StageRange&, const StageRange&) = default;
};

class Chain {
 public:
  explicit Chain(const PlanProblem& problem)
      : joint_(&problem.joint()),
        calls_(call_numbers(problem.forward())),
        call_count_(calls_of(problem.forward()).size()) {
    const Activations& activations = problem.activations();
    for (const AnyNode node : joint_->all_nodes()) call_at_.push_back(call_of(node));
    const std::vector<Cut> cuts = cuts_of(activations, problem.forward());
    choose_starts(cuts);
    stages_.resize(starts_.size());
    for (std::size_t stage = 0; stage + 1 < starts_.size(); ++stage) {
      stages_[stage].output = cuts[starts_[stage + 1]].crossing;
      stages_[stage].kept = cuts[starts_[stage + 1]].saved_before - cuts[starts_[stage]].saved_before;
    }
    add_kernels(problem, cuts);
  }

  // The last is the loss, which no region holds.
  [[nodiscard]] std::span<const ChainStage> stages() const { return stages_; }

  // Whether regions for which the chain counts `bytes` are worth building, to need no more than `limit` in all. The
  // chain is only an estimate, and a small step is built quickly.
  [[nodiscard]] bool could_stay_within(Int bytes, Int limit) const {
    return joint_->size() < quickly_built_nodes || bytes - (bytes / 32) <= room_in(limit);
  }
  // What `limit` leaves for the stages.
  [[nodiscard]] Int room_in(Int limit) const { return limit - resident_bytes_; }

  // The most that the stages have alive, with regions that do not nest.
  [[nodiscard]] Int peak_with(std::span<const StageRange> regions) const {
    Int peak = 0;
    Int between = 0;
    Int kept = 0;
    for (std::size_t number = 0; const ChainStage& stage : stages_) {
      peak = std::max(peak, between + kept + std::max(stage.forward, stage.backward));
      kept += stage.kept;
      if (std::ranges::find(regions, number++, &StageRange::last) == regions.end()) continue;
      between += stage.output;
      kept = 0;
    }
    return peak;
  }

  [[nodiscard]] Checkpoints checkpoints_for(std::span<const StageRange> ranges) const {
    Checkpoints checkpoints;
    for (const auto [first, last] : ranges) checkpoints.regions.push_back({starts_[first], starts_[last + 1] - 1});
    return checkpoints;
  }

 private:
  // The place before one call.
  struct Cut {
    Int crossing = 0;
    Int saved_before = 0;
    // The storages from before it that are written after it, which no region allows; and the tensors that cross
    // as two values, whose gradients a region would add in another order.
    Int hazards = 0;
  };

  static constexpr Int most_stages = 96;
  static constexpr std::size_t quickly_built_nodes = 3000;

  [[nodiscard]] std::size_t call_of(AnyNode kernel) const {
    return kernel.is_call() && kernel.origin() != NodeId::None ? calls_[to_index(kernel.origin())] : call_count_;
  }

  [[nodiscard]] std::size_t last_reader(const AnyGraph& forward, Value value) const {
    std::size_t last = 0;
    for (const Use use : forward.node(value.node).uses()) {
      last = std::max(last, forward.node(use.user).is_call() ? calls_[to_index(use.user)] : call_count_);
    }
    return last;
  }

  [[nodiscard]] std::vector<Cut> cuts_of(const Activations& activations, const AnyGraph& forward) const {
    std::vector<Cut> cuts(call_count_ + 2);
    for (const Activation& activation : activations.all()) {
      const std::size_t made = call_at_[activation.made];
      cuts[made + 1].crossing += activation.bytes;
      cuts[std::max(made, call_at_[activation.forward_end]) + 1].crossing -= activation.bytes;
      cuts[made + 1].saved_before += activation.is_saved() ? activation.bytes : 0;
      ++cuts[made + 1].hazards;
      --cuts[std::max(made, call_at_[activation.last_write]) + 1].hazards;
    }
    for (const AnyNode call : forward.nodes()) {
      if (!call.is_call() || !hands_on_its_operand(forward, call)) continue;
      const std::size_t made = calls_[to_index(call.id())];
      const std::size_t both =
          std::min(last_reader(forward, call.value()), last_reader(forward, *call.operands()[0].value()));
      ++cuts[made + 1].hazards;
      --cuts[std::max(made, both) + 1].hazards;
    }
    for (std::size_t call = 1; call < cuts.size(); ++call) {
      cuts[call].crossing += cuts[call - 1].crossing;
      cuts[call].saved_before += cuts[call - 1].saved_before;
      cuts[call].hazards += cuts[call - 1].hazards;
    }
    return cuts;
  }

  // The narrowest cut in each of some stretches that save equally much. So a model needs no single tensor that all
  // else depends on, which a DenseNet or a decoder with cross-attention lacks.
  void choose_starts(std::span<const Cut> cuts) {
    const Int bytes_per_stage = std::max<Int>(cuts[call_count_].saved_before / most_stages, 1);
    starts_.push_back(0);
    for (std::size_t call = 1; call < call_count_; ++call) {
      if (cuts[call].hazards > 0) continue;
      const Cut& last = cuts[starts_.back()];
      if (starts_.size() == 1 || cuts[call].saved_before / bytes_per_stage != last.saved_before / bytes_per_stage) {
        starts_.push_back(call);
      } else if (cuts[call].crossing < last.crossing) {
        starts_.back() = call;
      }
    }
    if (call_count_ > 0) starts_.push_back(call_count_);
  }

  void add_kernels(const PlanProblem& problem, std::span<const Cut> cuts) {
    const std::vector<Int> allocated = allocated_by_position({problem.forward(), *joint_, problem.options()});
    resident_bytes_ = allocated.front();
    for (auto next = allocated.begin(); const AnyNode kernel : joint_->all_nodes()) {
      const Int bytes = *next++;
      if (!kernel.is_call() || kernel.phase() == Phase::Optimizer) continue;
      const auto start = std::ranges::upper_bound(starts_, call_of(kernel)) - 1;
      ChainStage& stage = stages_[static_cast<std::size_t>(start - starts_.begin())];
      const Int alive = std::max<Int>(bytes - resident_bytes_ - cuts[*start].saved_before, 0);
      if (is_before_backward(kernel)) {
        stage.seconds += problem.seconds(*joint_, kernel);
        stage.forward = std::max(stage.forward, alive);
      } else {
        if (stage.backward == 0 && *start < call_count_) stage.waiting = std::max<Int>(alive - stage.kept, 0);
        stage.backward = std::max(stage.backward, alive);
      }
    }
  }

  const AnyGraph* joint_;
  std::vector<std::size_t> calls_;
  std::size_t call_count_;
  // By position in the joint graph.
  std::vector<std::size_t> call_at_;
  // The first call of each stage.
  std::vector<std::size_t> starts_;
  std::vector<ChainStage> stages_;
  Int resident_bytes_ = 0;
};

}  // namespace metafx::detail
