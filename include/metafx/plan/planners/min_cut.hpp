#pragma once

// The search of the planner `MinCut` among the results of single kernels.

#include <algorithm>
#include <cstddef>
#include <metafx/plan/planners/descent.hpp>
#include <metafx/plan/problem.hpp>
#include <metafx/step/footprint.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

class KernelSearch {
 public:
  explicit KernelSearch(const PlanProblem& problem)
      : problem_(&problem),
        activations_(&problem.activations()),
        descent_(*activations_, costs(), problem.options(), problem.forward()) {}

  // What a GPU's allocator cannot use, and what eager code holds on to, shows only in the step itself. The target then
  // falls by growing steps, which begin larger where a try takes long.
  Candidate solve() {
    Int target = problem_->budget_bytes() - problem_->unplanned_footprint().overhead_bytes();
    const auto coarseness = static_cast<Int>(std::clamp<std::size_t>(problem_->joint().size() / 4000, 1, 8));
    for (Int step = 1 + (problem_->budget_bytes() / 400 * coarseness);; step += (step / 2) + 1) {
      const Descent::State state = descent_.reach(target);
      Candidate candidate = problem_->evaluate(named(state.dropped));
      if (candidate.fits || state.memory.peak > target) return candidate;
      target = std::min(target - step, state.memory.peak - 1);
    }
  }

 private:
  // A product counts as so slow that it is the last resort.
  static constexpr double product_weight = 64;

  [[nodiscard]] std::vector<ReplayCost> costs() const {
    std::vector<ReplayCost> found;
    for (const Activation& activation : activations_->all()) {
      ReplayCost& cost = found.emplace_back();
      for (const NodeId id : activation.kernels) {
        const AnyNode kernel = problem_->joint().node(id);
        const bool is_product = kernel.op().work() == Work::Contraction;
        cost.seconds += problem_->seconds(problem_->joint(), kernel) * (is_product ? product_weight : 1);
        cost.has_product = cost.has_product || is_product;
      }
    }
    return found;
  }

  [[nodiscard]] DroppedResults named(const Choice& dropped) const {
    DroppedResults named;
    std::size_t number = 0;
    for (KernelResult& name : activations_->names(problem_->forward())) {
      if (dropped[number++] != 0) named.results.push_back(std::move(name));
    }
    return named;
  }

  const PlanProblem* problem_;
  const Activations* activations_;
  Descent descent_;
};

}  // namespace metafx::detail
