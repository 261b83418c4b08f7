#pragma once

// The memory, the time and the collectives of each distinct rank of a step.

#include <algorithm>
#include <cstddef>
#include <metafx/parallel/rank_steps.hpp>
#include <metafx/profile/alive_tensors.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/step/footprint.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

class RankProfiler {
 public:
  // Without `gives_verdict`, it is left open whether the step fits.
  RankProfiler(StepView step, bool gives_verdict) : step_(step), gives_verdict_(gives_verdict), steps_(step) {}

  // `seconds_of` is asked only about the kernels of the joint graph itself.
  [[nodiscard]] std::vector<RankProfile> run(const KernelSeconds& seconds_of) const {
    const StepOptions& options = *step_.options;
    const Layout layout = layout_of(options);
    const std::vector<RankTime> times = steps_.times(steps_.stages().empty() ? seconds_of : modelled_seconds(options));
    std::optional<RankSteps> with_cross_entropy;
    if (const AnyGraph* other = step_.joint->with_cross_entropy())
      with_cross_entropy.emplace(StepView(*step_.forward, *other, options), steps_.count() - 1);
    std::vector<RankProfile> ranks;
    for (Int rank = 0; rank < steps_.count(); ++rank) {
      const Int alike = layout.ranks() / layout.pp;
      RankProfile& profile = ranks.emplace_back(RankProfile{rank * alike, alike});
      profile.memory = memory_of(rank);
      if (layout.offloads()) profile.host_bytes = steps_.host_bytes(rank);
      // Only the last stage has the loss.
      const bool has_loss = rank + 1 == steps_.count();
      if (with_cross_entropy) add_cross_entropy(profile.memory, has_loss ? &*with_cross_entropy : nullptr, rank);
      profile.time = times[to_index(rank)].time;
      for (const auto& [action, start, seconds] : times[to_index(rank)].actions) {
        constexpr std::array phases{Phase::Forward, Phase::Backward, Phase::Optimizer};
        if (seconds > 0)
          profile.schedule.push_back(
              {phases[static_cast<std::size_t>(action.section)], action.stage, action.pass, start, seconds});
      }
      for (Int stage = rank; layout.pp > 1 && stage < layout.stages(); stage += layout.pp)
        profile.blocks.push_back(steps_.stages()[to_index(stage)].blocks);
      add_collectives(profile, rank);
    }
    return ranks;
  }

 private:
  [[nodiscard]] MemoryProfile memory_of(Int rank) const {
    const MemoryUse use = steps_.memory(rank);
    const Footprint footprint(use, *step_.options);
    const AnyNode peak = use.nodes[footprint.peak_position()];
    MemoryProfile memory{.at_peak = use.breakdown(footprint.peak_position()),
                         .peak_node = std::string(peak.name()),
                         .peak_op = peak.target(),
                         .peak_module = std::string(peak.module()),
                         .peak_phase = peak.phase(),
                         .tensors = tensors_at(footprint.peak_position(), use, *step_.forward)};
    judge(footprint, memory);
    return memory;
  }

  void add_cross_entropy(MemoryProfile& memory, const RankSteps* steps, Int rank) const {
    CrossEntropyMemory& other = memory.cross_entropy.emplace(
        CrossEntropyMemory{memory.peak_bytes, memory.cuda, memory.fits, memory.allocated_bytes});
    if (steps != nullptr) judge(Footprint(steps->memory(rank), *step_.options), other);
    if (other.fits == false) memory.fits = false;
  }

  // Fills in what the step takes of its device, and whether it fits.
  void judge(const Footprint& footprint, auto& memory) const {
    const std::optional<Int> capacity = step_.options->device.memory_bytes;
    memory.peak_bytes = footprint.peak_bytes();
    memory.allocated_bytes = footprint.allocated_bytes();
    const std::optional<CudaMemory> within = capacity ? footprint.replay_if_it_may_fit(*capacity) : std::nullopt;
    memory.cuda = within ? within : footprint.replay();
    if (capacity && gives_verdict_) memory.fits = memory.cuda ? within.has_value() : footprint.fits(*capacity);
  }

  void add_collectives(RankProfile& profile, Int rank) const {
    const Cluster cluster = cluster_of(*step_.options);
    std::vector<MetaTensor> operands;
    steps_.for_each_kernel(rank, [&](const AnyGraph& graph, AnyNode kernel, Int times) {
      if (kernel.op().work() != Work::Communication) return;
      graph.gather_metadata(kernel.operands(), operands);
      const Message message = message_of(kernel.op(), operands, kernel.outputs());
      profile.collectives[message.kind] +=
          {times, Count(message.bytes) * times, static_cast<double>(times) * message_seconds(message, cluster)};
    });
  }

  StepView step_;
  bool gives_verdict_;
  RankSteps steps_;
};

// The position of the rank with the highest peak.
inline std::size_t fullest_of(const std::vector<RankProfile>& ranks) {
  const auto peak_of = [](const RankProfile& rank) { return rank.memory.peak_bytes; };
  return ranks.empty() ? 0 : to_index(std::ranges::max_element(ranks, {}, peak_of) - ranks.begin());
}

}  // namespace metafx::detail
