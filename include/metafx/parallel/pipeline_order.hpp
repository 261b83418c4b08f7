#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/parallel/stage_program.hpp>
#include <metafx/sharding/layout.hpp>
#include <vector>

namespace metafx::detail {

// A section of one stage, for one pass.
struct Action {
  // Among all stages. Its rank is this modulo `pp`.
  Int stage;
  Section section;
  Int pass;
};

// The forwards that the rank at this place of the pipeline runs before it takes turns with backward.
inline Int warm_up_of(const Layout& layout, Int rank, Int passes) {
  const Int later_ranks = layout.pp - rank - 1;
  switch (layout.schedule) {
    case PipelineSchedule::GPipe: return passes;
    case PipelineSchedule::Interleaved: return (2 * later_ranks) + ((layout.stages_per_rank - 1) * layout.pp);
    default: return later_ranks;
  }
}

// The most forwards of its stages that have run and still wait for their backward.
inline Int in_flight_of(const Layout& layout, Int rank, Int passes) {
  return std::min(warm_up_of(layout, rank, passes) + 1, passes * (layout.stages() / layout.pp));
}

// All that the rank does in a step, in order. Under the interleaved schedule of Narayanan et al. (2021), it takes `pp`
// passes through one of its stages, and then the same ones through the next.
inline std::vector<Action> actions_of(const Layout& layout, Int rank, Int passes) {
  const Int own_stages = layout.stages() / layout.pp;
  const Int count = passes * own_stages;
  const auto action = [&](Section section, Int number) {
    const Int turn = number / layout.pp % own_stages;
    const Int own = section == Section::Forward ? turn : own_stages - 1 - turn;
    return Action{(own * layout.pp) + rank, section, (number / layout.stages() * layout.pp) + (number % layout.pp)};
  };
  const Int warm_up = std::min(warm_up_of(layout, rank, passes), count);
  std::vector<Action> actions;
  for (Int number = 0; number < count + warm_up; ++number) {
    if (number < count) actions.push_back(action(Section::Forward, number));
    if (number >= warm_up) actions.push_back(action(Section::Backward, number - warm_up));
  }
  for (Int own = 0; own < own_stages; ++own) actions.push_back({(own * layout.pp) + rank, Section::Update, passes - 1});
  return actions;
}

}  // namespace metafx::detail
