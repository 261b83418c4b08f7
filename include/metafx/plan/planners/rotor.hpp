#pragma once

// The search of the planner `Rotor`.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <metafx/plan/planners/rotor_table.hpp>
#include <metafx/step/footprint.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// The table's distinct answers, from the slowest to the quickest. A chain only estimates their memory.
class RotorOffers {
 public:
  explicit RotorOffers(const Chain& chain) : chain_(&chain) {
    const Int unit = slot_bytes(chain.stages());
    const RotorTable table(in_slots(chain.stages(), unit), slots);
    double slower = std::numeric_limits<double>::infinity();
    for (Int memory = 0; memory <= slots; ++memory) {
      if (!(table.seconds(memory) < slower)) continue;
      slower = table.seconds(memory);
      offers_.push_back({slower, memory * unit, chain.checkpoints_for(table.regions(memory))});
    }
  }

  // The quickest that really fits. Each try tells by how much the estimates are off, and so which offer to try next.
  [[nodiscard]] Candidate best(const PlanProblem& problem) const {
    std::optional<Candidate> found;
    Int room = chain_->room_in(problem.budget_bytes() - problem.unplanned_footprint().overhead_bytes());
    std::size_t low = 0;
    std::size_t high = offers_.size();
    for (std::size_t least_step = 0, tries = 0; low < high; ++tries) {
      const std::size_t guess = to_index(std::ranges::upper_bound(offers_, room, {}, &Offer::bytes) - offers_.begin());
      const std::size_t margin = std::min(least_step, (high - low - 1) / 2);
      const std::size_t next = std::clamp(std::max<std::size_t>(guess, 1) - 1, low + margin, high - 1 - margin);
      Candidate tried = problem.evaluate(offers_[next].checkpoints);
      if (tried.fits) {
        low = next + 1;
      } else {
        high = next;
      }
      if (tries == 0 && next > 0)
        room = offers_[next].bytes + problem.budget_bytes() - problem.footprint(tried.joint).least_capacity();
      least_step = tries < 2 ? 0 : (2 * least_step) + 1;
      if (!found || tried.is_better_than(*found)) found = std::move(tried);
    }
    return found ? *std::move(found) : problem.evaluate(Checkpoints{});
  }

  // Whether one may be better than `incumbent`: smaller or, if that fits, quicker.
  [[nodiscard]] bool could_beat(const PlanProblem& problem, const Candidate& incumbent) const {
    if (!incumbent.fits)
      return !offers_.empty() && chain_->could_stay_within(offers_[0].bytes, incumbent.allocated_bytes);
    const auto quicker =
        std::ranges::find_if(offers_, [&](const Offer& offer) { return offer.seconds < incumbent.added_seconds; });
    return quicker != offers_.end() && !quicker->checkpoints.regions.empty() &&
           chain_->could_stay_within(quicker->bytes, problem.budget_bytes()) &&
           problem.evaluate(quicker->checkpoints).fits;
  }

 private:
  static constexpr Int slots = 500;

  struct Offer {
    double seconds;
    Int bytes;
    Checkpoints checkpoints;
  };

  // The slots span the step without regions, and a little more for rounding.
  static Int slot_bytes(std::span<const ChainStage> stages) {
    Int kept = 0;
    Int peak = 1;
    for (const ChainStage& stage : stages) {
      peak = std::max({peak, kept + stage.waiting + stage.forward, kept + stage.backward});
      kept += stage.kept;
    }
    return ceil_div(peak, slots - (std::ssize(stages) / 2) - 2);
  }

  static std::vector<ChainStage> in_slots(std::span<const ChainStage> stages, Int unit) {
    std::vector<ChainStage> rounded(stages.begin(), stages.end());
    for (ChainStage& stage : rounded) {
      for (Int* bytes : {&stage.output, &stage.kept, &stage.forward, &stage.backward, &stage.waiting}) {
        *bytes = (*bytes + (unit / 2)) / unit;
      }
    }
    return rounded;
  }

  const Chain* chain_;
  std::vector<Offer> offers_;
};

}  // namespace metafx::detail
