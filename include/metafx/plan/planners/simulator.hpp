#pragma once

// The peak with scratch space that the rewritten graph would have, without building that graph.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <metafx/parallel/rank_steps.hpp>
#include <metafx/plan/replay_order.hpp>
#include <metafx/step/scratch_space.hpp>
#include <metafx/step/step_options.hpp>
#include <vector>

namespace metafx::detail {

class Simulator {
 public:
  struct Memory {
    Int peak = 0;
    // A norm of the memory over time. It is near the peak, and unlike that falls when any high point does.
    double soft_peak = 0;
  };

  // `forward` tells the model's blocks, for a step that is divided among ranks.
  Simulator(const Activations& activations, const StepOptions& options, const AnyGraph& forward = {})
      : activations_(&activations), order_(activations) {
    const AnyGraph released = without_autograd_holds(activations.joint());
    const Liveness liveness(released);
    const std::vector<KernelScratch> scratch = scratch_space(released, options.device);
    number_slots(released, liveness, scratch);
    add_scratch(scratch);
    std::vector<Int> unavoidable = add_lifetimes(released, liveness);
    if (is_divided(options)) add_difference(allocated_by_position({forward, released, options}), unavoidable);
    find_floor(unavoidable);
  }

  // No choice has a lower peak.
  [[nodiscard]] Int floor() const { return floor_; }
  [[nodiscard]] const ReplayOrder& order() const { return order_; }

  Memory run(const Choice& dropped) {
    order_.arrange(dropped);
    freed_ = freed_if_all_kept_;
    bursts_.clear();
    for (const auto& [number, before] : order_.replays()) {
      const Int made = made_with_[number];
      bursts_.push_back({slots_[before], made + replay_scratch_[number], made + replay_scratch_[number]});
    }
    for (const std::size_t number : order_.touched()) move_free(number);
    return add_up();
  }

 private:
  struct Burst {
    std::size_t slot;
    Int made;
    Int freed;
  };

  // Memory rises only where a kernel allocates or a replay may come, so each of those begins a slot.
  void number_slots(const AnyGraph& joint, const Liveness& liveness, const std::vector<KernelScratch>& scratch) {
    slots_.resize(joint.size());
    for (const KernelScratch& of : scratch) slots_[of.position] = 1;
    for (const Lifetime& life : liveness.lifetimes()) slots_[life.first] = 1;
    for (const Activation& activation : activations_->all()) {
      if (activation.is_saved()) slots_[activation.first_backward_read] = 1;
    }
    std::size_t count = 0;
    for (const AnyNode node : joint.all_nodes()) {
      std::size_t& slot = slots_[activations_->position_of(node.id())];
      count += slot;
      slot = count - 1;
      if (node.phase() != Phase::Optimizer && !node.is<Output>()) slots_before_optimizer_ = count;
    }
    made_.resize(count);
    freed_if_all_kept_.resize(count);
  }

  // Scratch space is made and freed with its kernel, and again with each replay of that.
  void add_scratch(const std::vector<KernelScratch>& scratch) {
    scratch_.resize(made_.size());
    std::vector<Int> by_position(slots_.size());
    for (const KernelScratch& of : scratch) by_position[of.position] = scratch_[slots_[of.position]] = of.bytes();
    for (const Activation& activation : activations_->all()) {
      Int& most = replay_scratch_.emplace_back();
      for (const NodeId kernel : activation.kernels)
        most = std::max(most, by_position[activations_->position_of(kernel)]);
    }
  }

  // Returns by how much each slot changes what no choice can free.
  std::vector<Int> add_lifetimes(const AnyGraph& joint, const Liveness& liveness) {
    std::vector<Int> unavoidable(made_.size() + 1);
    ends_.resize(activations_->size());
    for (const Lifetime& life : liveness.lifetimes()) {
      if (life.bytes == 0) continue;
      made_[slots_[life.first]] += life.bytes;
      freed_if_all_kept_[slots_[life.last]] += life.bytes;
      const std::size_t number = joint.contains(life.value.node) ? activations_->number_of(life.value) : nowhere;
      if (number != nowhere) ends_[number] = slots_[life.last];
      const bool may_go = number != nowhere && (*activations_)[number].is_replayable;
      unavoidable[slots_[life.first]] += life.bytes;
      unavoidable[slots_[may_go ? (*activations_)[number].forward_end : life.last] + 1] -= life.bytes;
    }
    scale_ = 1 / static_cast<double>(std::max<Int>(liveness.peak_bytes() - made_[0], 1));
    for (const Activation& activation : activations_->all()) made_with_.push_back(bytes_made_with(activation));
    return unavoidable;
  }

  // A rank has other parameters, gradients and buffers than the joint graph, whatever is recomputed.
  void add_difference(const std::vector<Int>& of_rank, std::vector<Int>& unavoidable) {
    std::vector<Int> highest(made_.size());
    for (std::size_t position = 0; position < slots_.size(); ++position)
      highest[slots_[position]] = std::max(highest[slots_[position]], of_rank[position]);
    Int live = 0;
    for (std::size_t slot = 0; slot < made_.size(); ++slot) {
      const Int change = highest[slot] - (live + made_[slot] + scratch_[slot]);
      made_[slot] += change;
      unavoidable[slot] += change;
      live += made_[slot] - freed_if_all_kept_[slot];
    }
  }

  void find_floor(const std::vector<Int>& unavoidable) {
    Int live = 0;
    for (std::size_t slot = 0; slot < made_.size(); ++slot) {
      live += unavoidable[slot];
      floor_ = std::max(floor_, live + scratch_[slot]);
    }
  }

  [[nodiscard]] Int bytes_made_with(const Activation& activation) const {
    Int bytes = activation.bytes;
    for (const std::size_t sibling : activation.siblings) bytes += (*activations_)[sibling].bytes;
    const AnyNode maker = activations_->joint().node(activation.value.node);
    for (std::size_t place = 0; only_updates_statistics(maker) && place < maker.operands().size(); ++place) {
      if (writes_operand(maker, place)) bytes += activations_->joint().metadata(maker.operands()[place]).nbytes();
    }
    return bytes;
  }

  // A dropped activation dies with forward, and its copy, like a kept one, after the last kernel that reads it.
  void move_free(std::size_t number) {
    const Activation& activation = (*activations_)[number];
    const std::size_t end = ends_[number];
    if (const std::size_t maker = order_.remade_by(number); maker != nowhere) {
      freed_[slots_[activation.forward_end]] += activation.bytes;
      bursts_[maker].freed -= activation.bytes;
    }
    if (Burst& last = bursts_[order_.last_replay(number)]; last.slot > end) {
      freed_[end] -= activation.bytes;
      last.freed += activation.bytes;
    }
  }

  [[nodiscard]] Memory add_up() const {
    Int live = 0;
    Int peak = floor_;
    double powers = 0;
    auto burst = bursts_.begin();
    for (std::size_t slot = 0; slot < slots_before_optimizer_; ++slot) {
      Int most = 0;
      for (; burst != bursts_.end() && burst->slot == slot; ++burst) {
        most = std::max(most, live + burst->made);
        live += burst->made - burst->freed;
      }
      most = std::max(most, live + made_[slot] + scratch_[slot]);
      live += made_[slot] - freed_[slot];
      peak = std::max(peak, most);
      double power = static_cast<double>(most - made_[0]) * scale_;
      for (int i = 0; i < squarings; ++i) power *= power;
      powers += power;
    }
    return {peak, std::pow(powers, 1.0 / (1U << squarings)) / scale_};
  }

  static constexpr int squarings = 5;

  const Activations* activations_;
  ReplayOrder order_;
  // By position.
  std::vector<std::size_t> slots_;
  std::size_t slots_before_optimizer_ = 0;
  // By slot. The first has all that is there before the step.
  std::vector<Int> made_;
  std::vector<Int> scratch_;
  std::vector<Int> freed_if_all_kept_;
  std::vector<Int> freed_;
  // By activation: the slot after which it is freed if nothing is replayed, and all that its replay allocates.
  std::vector<std::size_t> ends_;
  std::vector<Int> made_with_;
  std::vector<Int> replay_scratch_;
  std::vector<Burst> bursts_;
  Int floor_ = 0;
  double scale_ = 1;
};

}  // namespace metafx::detail
