#pragma once

// The least time and memory of a step under a layout, from the sums of its stages' costs. It follows parallel/, and
// leaves out whatever is not sure to count: small kernels, the messages of a pipeline, most of the optimizer, and what
// the allocator cannot use.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <metafx/device/host_memory.hpp>
#include <metafx/device/kernels/collective_time.hpp>
#include <metafx/parallel/pipeline_order.hpp>
#include <metafx/search/part_costs.hpp>
#include <metafx/search/trials.hpp>
#include <metafx/sharding/mesh.hpp>
#include <span>
#include <vector>

namespace metafx::detail {

struct StageCost : PartCost {
  double blocks = 0;
  // The least that any of its blocks saves.
  double saved_by_a_block = 0;
};

inline std::vector<StageCost> stage_costs(std::span<const PartCost> parts, std::span<const std::size_t> firsts) {
  std::vector<StageCost> stages(firsts.size());
  for (std::size_t stage = 0; stage < firsts.size(); ++stage) {
    const std::size_t end = stage + 1 < firsts.size() ? firsts[stage + 1] : parts.size();
    const std::span own = parts.subspan(firsts[stage], end - firsts[stage]);
    for (const PartCost& part : own) stages[stage] += part;
    stages[stage].blocks = static_cast<double>(own.size());
    stages[stage].saved_by_a_block = std::ranges::min(own, {}, &PartCost::saved).saved;
  }
  return stages;
}

class StepBound {
 public:
  // The layout of `options` is not looked at.
  StepBound(const Setup& setup, const StepOptions& options, const Cluster& cluster, std::span<const StageCost> stages)
      : layout_(&setup.layout),
        options_(&options),
        cluster_(&cluster),
        stages_(stages),
        mesh_(setup.layout),
        zero_stage_(setup.layout.fsdp > 1 ? zero_stage_of(setup.layout, setup.zero_stage) : 0),
        passes_(static_cast<double>(setup.layout.micro_batches)),
        shards_(static_cast<double>(setup.layout.fsdp)),
        has_wide_state_(options.master_weights || setup.layout.param_dtype) {}

  // A rank starts once the first pass has come through the ranks before it, and the last one has to go back again.
  [[nodiscard]] StepTime time() const {
    StepTime longest;
    double filling = 0;
    for (std::size_t rank = 0; rank < to_index(layout_->pp); ++rank) {
      StepTime own{.total = filling, .bubble = filling};
      double issuing = 0;
      for (std::size_t stage = rank; stage < stages_.size(); stage += to_index(layout_->pp)) {
        const double through = add_passes(stages_[stage], own);
        if (stage == rank) filling += through;
        issuing += passes_ * stages_[stage].issuing;
        // An update runs while earlier ranks finish their backward.
        if (rank == 0) own.add(Phase::Optimizer, update_seconds(stages_[stage]), 0, 0);
      }
      own.idle = std::max(issuing - own.total, 0.0);
      own.total += own.idle;
      if (own.total > longest.total) longest = own;
    }
    for (double* part : {&longest.forward, &longest.backward, &longest.recompute}) *part /= passes_;
    return longest;
  }

  [[nodiscard]] Int needed_bytes(double passing_bytes) const {
    double most = 0;
    for (Int rank = 0; rank < layout_->pp; ++rank)
      most = std::max(most, bytes_of(rank, rank + 1 == layout_->pp ? passing_bytes : 0));
    return static_cast<Int>(std::min(most, 0x1p62)) + options_->device.context_bytes;
  }

 private:
  // One direction of a pass: its kernels, and what runs beside them.
  struct Work {
    double kernels = 0;
    double collectives = 0;
    double copies_to_host = 0;
  };

  [[nodiscard]] double streaming(double bytes) const { return bytes / options_->device.bandwidth; }
  [[nodiscard]] double crossing(double bytes) const { return bytes / host_link_bandwidth(options_->device); }
  [[nodiscard]] double kept_bytes(const StageCost& stage) const {
    return layout_->checkpoint_blocks ? stage.received : stage.saved;
  }
  // Those of one tensor of the optimizer's for each parameter.
  [[nodiscard]] double state_bytes(const StageCost& stage) const {
    return (has_wide_state_ ? stage.wide_trained : stage.trained) / shards_;
  }

  [[nodiscard]] double optimizer_bytes(const StageCost& stage) const {
    if (options_->optimizer == Optimizer::AdamW8bit) return stage.wide_trained / 2 / shards_;
    return static_cast<double>(state_tensors_of(options_->optimizer)) * state_bytes(stage);
  }

  [[nodiscard]] double collectives(CollectiveKind kind, const MeshAxis& axis, double bytes, double calls) const {
    if (axis.size == 1 || bytes == 0) return 0;
    return calls * message_seconds({kind, group_along(axis), static_cast<Int>(bytes / calls)}, *cluster_);
  }

  [[nodiscard]] double seconds_of(const Work& work) const {
    const double taken = share_taken_by_collective(*cluster_, options_->device) * work.collectives;
    return std::max({work.kernels + taken, work.collectives, work.copies_to_host});
  }

  // Returns the time of the first forward and the last backward.
  double add_passes(const StageCost& stage, StepTime& time) const {
    const double replay = layout_->checkpoint_blocks ? stage.replay : 0;
    const double offload = layout_->offload_activations ? crossing(kept_bytes(stage)) : 0;
    const Work plain_forward{stage.forward, 0, offload};
    Work plain_backward{stage.backward + replay};
    if (passes_ > 1 && zero_stage_ < 2) plain_backward.kernels += streaming(3 * stage.trained);

    Work first = plain_forward;
    Work last = plain_backward;
    if (zero_stage_ > 0) {
      const double gathering = collectives(CollectiveKind::AllGather, mesh_.fsdp, stage.parameters, stage.blocks);
      first.kernels += streaming(2 * stage.parameters);
      first.collectives = gathering;
      last.kernels += streaming(2 * stage.trained);
      last.collectives = collectives(CollectiveKind::ReduceScatter, mesh_.fsdp, stage.trained, stage.blocks);
      // The root stays gathered, and only the blocks come again.
      const double again = zero_stage_ == 3 ? regathered_share(stage) : 0;
      last.kernels += again * streaming(2 * stage.parameters);
      last.collectives += again * gathering;
    }
    const Work later_forward = zero_stage_ == 3 ? first : plain_forward;
    const Work earlier_backward = zero_stage_ >= 2 ? last : plain_backward;
    last.collectives =
        std::max(last.collectives, collectives(CollectiveKind::AllReduce, mesh_.dp, stage.trained / shards_, 1));

    const auto add = [&](Phase phase, const Work& work, double times) {
      time.add(phase, times * seconds_of(work), 0, times * (seconds_of(work) - work.kernels));
    };
    add(Phase::Forward, first, 1);
    add(Phase::Forward, later_forward, passes_ - 1);
    add(Phase::Backward, earlier_backward, passes_ - 1);
    add(Phase::Backward, last, 1);
    time.backward -= passes_ * replay;
    time.recompute += passes_ * replay;
    time.communication += passes_ * stage.exchanging;
    return seconds_of(plain_forward) + seconds_of(plain_backward);
  }

  static double regathered_share(const StageCost& stage) {
    return stage.parameters > 0 ? stage.in_blocks / stage.parameters : 0;
  }

  // It reads each gradient, and reads and writes each parameter and its state.
  [[nodiscard]] double update_seconds(const StageCost& stage) const {
    if (options_->optimizer == Optimizer::None) return 0;
    const double state = optimizer_bytes(stage);
    return streaming((3 * state_bytes(stage)) + (2 * state)) + (layout_->offload_optimizer ? crossing(2 * state) : 0);
  }

  // What is there from one update to the next.
  [[nodiscard]] double resident_bytes(const StageCost& stage) const {
    double bytes = stage.parameters;
    if (zero_stage_ > 0) {
      bytes = (has_wide_state_ ? stage.wide_parameters : stage.parameters) / shards_;
    } else {
      if (options_->master_weights) bytes += 2 * (stage.wide_trained - stage.trained);
      if (layout_->dp > 1) bytes += stage.trained;
    }
    if (layout_->offload_optimizer) return bytes;
    return bytes + optimizer_bytes(stage);
  }

  [[nodiscard]] double bytes_of(Int rank, double passing_bytes) const {
    double resident = 0;
    double gradients = 0;
    double state = 0;
    double kept = std::numeric_limits<double>::infinity();
    for (auto number = to_index(rank); number < stages_.size(); number += to_index(layout_->pp)) {
      const StageCost& stage = stages_[number];
      resident += resident_bytes(stage) + (zero_stage_ == 1 || zero_stage_ == 2 ? stage.parameters : 0);
      gradients += zero_stage_ > 1 ? state_bytes(stage) : stage.trained;
      state = std::max(state, state_bytes(stage));
      kept = std::min(kept, layout_->offload_activations ? 0 : kept_bytes(stage));
    }
    if (layout_->checkpoint_blocks) passing_bytes = std::max(passing_bytes, stages_[to_index(rank)].saved_by_a_block);
    const Int in_flight = in_flight_of(*layout_, rank, layout_->micro_batches);
    const bool has_ended_a_pass =
        layout_->micro_batches > std::max(in_flight, layout_->stages() / layout_->pp > 1 ? 2 * layout_->pp : 0);
    const double in_passes =
        (static_cast<double>(in_flight) * kept) + passing_bytes + (has_ended_a_pass ? gradients : 0);
    // Adam's `foreach` form has the roots of all second moments at once.
    const bool takes_roots = options_->foreach &&
                             (options_->optimizer == Optimizer::Adam || options_->optimizer == Optimizer::AdamW) &&
                             !layout_->offload_optimizer;
    const double in_update = takes_roots ? 2 * state : 0;
    return resident + std::max({in_passes, gradients, in_update});
  }

  const Layout* layout_;
  const StepOptions* options_;
  const Cluster* cluster_;
  std::span<const StageCost> stages_;
  DeviceMesh mesh_;
  // 0 without `fsdp`.
  int zero_stage_;
  double passes_;
  double shards_;
  bool has_wide_state_;
};

}  // namespace metafx::detail
