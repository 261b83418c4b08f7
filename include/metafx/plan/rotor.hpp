#pragma once

// The search of the planner `Rotor`.

#include <algorithm>
#include <cstddef>
#include <metafx/plan/rotor_table.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// The table's distinct answers, from the slowest to the quickest. A chain only estimates their memory.
class RotorOffers {
 public:
  explicit RotorOffers(const Chain& chain) {
    const RotorTable table(in_slots(chain.stages()), slots);
    double slower = RotorTable::impossible;
    for (Int memory = 0; memory <= slots; ++memory) {
      if (!(table.seconds(memory) < slower)) continue;
      slower = table.seconds(memory);
      offers_.emplace_back(slower, chain.checkpoints_for(table.regions(memory)));
    }
  }

  // Bisects for the quickest that really fits.
  [[nodiscard]] Candidate best(const PlanProblem& problem) const {
    Candidate found = problem.evaluate(Checkpoints{});
    for (std::size_t low = 0, high = offers_.size(); low < high;) {
      const std::size_t middle = low + ((high - low) / 2);
      Candidate tried = problem.evaluate(offers_[middle].second);
      if (tried.fits) {
        low = middle + 1;
      } else {
        high = middle;
      }
      if (tried.is_better_than(found)) found = std::move(tried);
    }
    return found;
  }

  // Whether the smallest of those that add less than `seconds` fits.
  [[nodiscard]] bool could_beat(const PlanProblem& problem, double seconds) const {
    const auto quicker = std::ranges::find_if(offers_, [&](const auto& offer) { return offer.first < seconds; });
    return quicker != offers_.end() && !quicker->second.regions.empty() && problem.evaluate(quicker->second).fits;
  }

 private:
  static constexpr Int slots = 500;

  // The slots span the step without regions, and a little more for rounding.
  static std::vector<ChainStage> in_slots(std::span<const ChainStage> stages) {
    Int kept = 0;
    Int peak = 1;
    for (const ChainStage& stage : stages) {
      peak = std::max({peak, kept + stage.waiting + stage.forward, kept + stage.backward});
      kept += stage.kept;
    }
    const Int unit = ceil_div(peak, slots - (std::ssize(stages) / 2) - 2);
    std::vector<ChainStage> rounded(stages.begin(), stages.end());
    for (ChainStage& stage : rounded) {
      for (Int* bytes : {&stage.output, &stage.kept, &stage.forward, &stage.backward, &stage.waiting}) {
        *bytes = (*bytes + (unit / 2)) / unit;
      }
    }
    return rounded;
  }

  std::vector<std::pair<double, Checkpoints>> offers_;
};

}  // namespace metafx::detail
