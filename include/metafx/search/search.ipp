#pragma once

#ifdef METAFX_COMPILED
#include <metafx/search/search.hpp>
#endif

#include <algorithm>
#include <metafx/plan/make_plan.hpp>
#include <metafx/plan/signature.hpp>
#include <metafx/search/alternatives.hpp>
#include <metafx/search/pytorch_code.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

inline std::vector<BoundedSetup> frontier_of(std::vector<BoundedSetup> setups) {
  std::ranges::stable_sort(setups, {},
                           [](const BoundedSetup& one) { return std::pair(one.needed_bytes, one.time.total); });
  std::vector<BoundedSetup> frontier;
  for (const BoundedSetup& one : setups) {
    if (frontier.empty() || one.time.total < frontier.back().time.total) frontier.push_back(one);
  }
  return frontier;
}

class Searcher {
 public:
  Searcher(const GraphAtBatch& graph_for, const JointCapture& capture, const StepOptions& step,
           const SearchOptions& options)
      : options_(&options),
        budget_bytes_(checked_budget(step, options)),
        model_(graph_for, capture, step, options.global_batch) {}

  Search run() {
    if (options_->gpus) {
      BranchAndBound search(model_, *options_, *options_->gpus, budget_bytes_);
      search.run();
      if (search.best().empty()) throw no_fit(search, concat(*options_->gpus, ' ', unit(*options_->gpus)));
      return result_of(search);
    }
    // Beyond one node they come in whole nodes.
    const Int node = cluster_of(model_.options()).gpus_per_node;
    std::optional<BranchAndBound> largest;
    for (Int gpus = 1; gpus <= most_gpus; gpus += gpus < node ? 1 : node) {
      BranchAndBound search(model_, *options_, gpus, budget_bytes_);
      search.run();
      if (!search.best().empty()) return result_of(search);
      if (!search.bounded().empty()) largest = std::move(search);
    }
    require<Error>(largest.has_value(), "no layout suits the model and a global batch of ", options_->global_batch);
    throw no_fit(*largest, concat("up to ", most_gpus, ' ', unit(most_gpus)));
  }

 private:
  static constexpr Int most_gpus = 4096;
  // About what planning costs, in simulated steps.
  static constexpr std::size_t steps_of_a_plan = 4;

  static Int checked_budget(const StepOptions& step, const SearchOptions& options) {
    require<Error>(!step.inference, "a search is for training, and not for inference");
    const Layout dtypes{.param_dtype = step.parallel.param_dtype, .reduce_dtype = step.parallel.reduce_dtype};
    require<Error>(step.parallel == dtypes && step.zero == Sharding{} && step.accumulation == 1,
                   "a search chooses the layout and the accumulation itself: give neither");
    const Int gpus = options.gpus.value_or(1);
    require<Error>(gpus >= 1 && gpus <= Int{1} << 24U, "a search cannot be for ", gpus, " GPUs");
    require<Error>(options.global_batch >= 1 && options.global_batch <= Int{1} << 24U, "a global batch cannot have ",
                   options.global_batch, " samples");
    require<Error>(options.count >= 1, "a search gives at least one layout");
    require<Error>(options.budget_bytes || step.device.memory_bytes, "the memory of ", step.device.name,
                   " is not stated: give a budget");
    const Int budget = options.budget_bytes ? *options.budget_bytes : step.device.memory_bytes.value();
    check_budget(budget, step.device);
    return budget;
  }

  [[nodiscard]] std::string unit(Int count) const {
    return concat(model_.options().device.kind == Device::CUDA ? "GPU" : "rank", count == 1 ? "" : "s");
  }

  [[nodiscard]] BudgetError no_fit(BranchAndBound& search, const std::string& where) const {
    const std::optional<Trial> smallest = search.smallest();
    require<Error>(smallest.has_value(), "no layout for ", where, " divides the model and a global batch of ",
                   options_->global_batch);
    return BudgetError(concat("no layout for ", where, " fits ", format_bytes(budget_bytes_), ": the smallest needs ",
                              format_bytes(smallest->needed_bytes), " (", smallest->needed_bytes, " bytes) on each"),
                       smallest->needed_bytes);
  }

  [[nodiscard]] Plan plan_of(const Trial& trial, const Profile& profile, const AnyGraph& forward) const {
    return {.name = profile.name,
            .planner = "search",
            .signature = plan_signature(forward),
            .inputs = profile.inputs,
            .options = trial.setup.applied_to(model_.options()),
            .budget_bytes = budget_bytes_,
            .peak_bytes = trial.peak_bytes,
            .unplanned_peak_bytes = trial.peak_bytes,
            .cuda = profile.memory.cuda,
            .recompute_flops = profile.recompute_flops,
            .forward_flops = profile.flops.forward,
            .seconds = trial.time.total,
            .unplanned_seconds = trial.time.total,
            .upper_bound = profile.upper_bound,
            .uncounted_ops = profile.uncounted_ops,
            .assumptions = profile.assumptions,
            .allocated_bytes = profile.memory.allocated_bytes};
  }

  // Checkpoints run all of each block again, where the planner may find that some cheap kernels are enough, above all
  // with a smaller micro-batch.
  void plan_recomputation(Search& found, const BranchAndBound& search) {
    const Setup checkpointed = found.best.front().setup;
    if (!checkpointed.layout.checkpoint_blocks || checkpointed.layout.pp > 1 || checkpointed.layout.offloads()) return;
    std::size_t spent = search.simulated_kernels();
    for (const Int micro_batch : divisors_of(checkpointed.micro_batch)) {
      const SizedModel* sized = model_.at(micro_batch);
      if (sized == nullptr || !sized->forward().other_cases().empty()) continue;
      spent += steps_of_a_plan * search.best_profile().kernels;
      found.could_plan = spent > options_->effort && !found.best.front().is_planned;
      if (spent > options_->effort) return;
      Setup setup = checkpointed;
      setup.layout.checkpoint_blocks = false;
      setup.layout.micro_batches *= std::exchange(setup.micro_batch, micro_batch) / micro_batch;
      try_plan(found, search, setup, sized->forward());
    }
  }

  void try_plan(Search& found, const BranchAndBound& search, const Setup& setup, const AnyGraph& forward) const {
    const PlanProblem problem(forward, setup.applied_to(model_.options()), budget_bytes_, model_.capture());
    Candidate candidate = MinCut::solve(problem);
    if (!candidate.fits) return;
    Trial& planned = found.trials.emplace_back(
        trial_of(setup, summarize({problem.forward(), candidate.joint, search.options_for(setup)})));
    planned.is_planned = true;
    if (planned.time.total >= found.best.front().time.total) return;
    if (found.best.front().is_planned) found.best.erase(found.best.begin());
    found.best.insert(found.best.begin(), planned);
    found.plan = detail::plan_of(problem, MinCut::name, std::move(candidate));
  }

  Search result_of(const BranchAndBound& search) {
    const Trial& best = search.best().front();
    const SizedModel& sized = *model_.at(best.setup.micro_batch);
    Search found{.gpus = best.setup.layout.ranks(),
                 .global_batch = options_->global_batch,
                 .best = search.best(),
                 .alternatives = alternatives_to(search, best, model_, budget_bytes_),
                 .plan = plan_of(best, search.best_profile(), sized.forward()),
                 .trials = search.trials(),
                 .frontier = frontier_of(search.bounded()),
                 .setups = search.bounded().size(),
                 .least_seconds = search.least_seconds()};
    plan_recomputation(found, search);
    if (model_.takes_cross_entropy())
      found.plan.assumptions.emplace_back(
          "No loss was chosen and the output could be logits, so the loss is cross-entropy.");
    std::vector<std::string> stage_starts;
    if (best.setup.layout.pp > 1) {
      for (const std::size_t part : sized.chain().cut_into(to_index(best.setup.layout.stages())))
        stage_starts.push_back(sized.chain().paths()[part]);
    }
    found.code = PyTorchCode::of(sized.forward(), best.setup, model_.options(), stage_starts);
    return found;
  }

  const SearchOptions* options_;
  Int budget_bytes_;
  ModelSizes model_;
};

METAFX_INLINE Search search_layouts(const GraphAtBatch& graph_for, const JointCapture& capture, const StepOptions& step,
                                    const SearchOptions& options) {
  return Searcher(graph_for, capture, step, options).run();
}

}  // namespace metafx::detail
