#pragma once

#include <metafx/parallel/stage_program.hpp>
#include <metafx/step/step.hpp>
#include <optional>
#include <vector>

namespace metafx::detail {

// Whether a rank runs more than the step's joint graph, or only a part of it.
inline bool is_divided(const StepOptions& options) {
  const Layout layout = layout_of(options);
  return layout.data_ranks() > 1 || layout.pp > 1 || layout.micro_batches > 1 || layout.offloads();
}

struct StageChoice {
  // Only the stages of the rank at this place on the axis `pp`. By default, all.
  std::optional<Int> rank{};
  // Backward starts from placeholders, and not from a loss.
  bool are_gradients_given = false;
};

// The programs of a step's stages, in their order.
std::vector<StageProgram> stage_programs(StepView step, const StageChoice& choice = {});

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/parallel/stages.ipp>
#endif
