#pragma once

// The space that a search goes through.

#include <algorithm>
#include <metafx/search/trials.hpp>
#include <vector>

namespace metafx::detail {

// In ascending order.
inline std::vector<Int> divisors_of(Int number) {
  std::vector<Int> found;
  for (Int divisor = 1; divisor <= number / divisor; ++divisor) {
    if (number % divisor != 0) continue;
    found.push_back(divisor);
    if (divisor != number / divisor) found.push_back(number / divisor);
  }
  std::ranges::sort(found);
  return found;
}

struct SetupSpace {
  Int gpus = 1;
  Int global_batch = 1;
  // The ranks of `tp` stay within a node.
  Int most_tp = 8;
  Int most_stages = 1;
  // Its dtypes are those of every layout.
  Layout base{};

  // Those with this micro-batch, without checkpoints and offload.
  [[nodiscard]] std::vector<Setup> setups_with(Int micro_batch) const {
    std::vector<Setup> setups;
    for (const Int tp : divisors_of(gpus)) {
      for (const Int pp : divisors_of(gpus / tp)) {
        const Int data_ranks = gpus / tp / pp;
        if (tp > most_tp || pp > most_stages || global_batch / micro_batch % data_ranks != 0) continue;
        for (const Int fsdp : divisors_of(data_ranks)) {
          Layout layout{.dp = data_ranks / fsdp, .fsdp = fsdp, .tp = tp, .pp = pp};
          layout.micro_batches = global_batch / micro_batch / data_ranks;
          layout.param_dtype = base.param_dtype;
          layout.reduce_dtype = base.reduce_dtype;
          if (fsdp > 1 || !(base.param_dtype || base.reduce_dtype)) add_schedules({layout, 0, micro_batch}, setups);
        }
      }
    }
    return setups;
  }

 private:
  // GPipe is left out: it takes as long as 1F1B, and more memory.
  void add_schedules(Setup setup, std::vector<Setup>& setups) const {
    add_shardings(setup, setups);
    Layout& layout = setup.layout;
    if (layout.pp == 1 || layout.micro_batches % layout.pp != 0) return;
    layout.schedule = PipelineSchedule::Interleaved;
    for (const Int stages_per_rank : {2, 4}) {
      layout.stages_per_rank = stages_per_rank;
      if (layout.stages() <= most_stages) add_shardings(setup, setups);
    }
  }

  // With one pass, stage 1 of ZeRO has no fewer collectives than stage 2.
  static void add_shardings(Setup setup, std::vector<Setup>& setups) {
    const int usual = zero_stage_of(setup.layout, 0);
    for (const int stage : {3, 2, 1}) {
      if (setup.layout.fsdp > 1 ? stage == 1 && setup.layout.micro_batches == 1 : stage != usual) continue;
      setup.zero_stage = stage == usual ? 0 : stage;
      setup.layout.sequence_parallel = false;
      setups.push_back(setup);
      setup.layout.sequence_parallel = true;
      if (setup.layout.tp > 1) setups.push_back(setup);
    }
  }
};

// What tells layouts apart for a reader: how many ranks have the same part of the model, and how it is divided.
constexpr bool have_same_degrees(const Layout& a, const Layout& b) { return a.tp == b.tp && a.pp == b.pp; }

}  // namespace metafx::detail
