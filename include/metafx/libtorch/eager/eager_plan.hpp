#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/plan/kernel_names.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/plan/planners/min_cut.hpp>
#include <metafx/profile/eager_profile.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/step/open_questions.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace metafx::detail {

// What a plan changes in an eager program.
struct EagerChanges {
  DroppedKernels dropped{};
  // The paths of modules that run under PyTorch's own checkpoint.
  std::vector<std::string> checkpointed{};
};

// Runs one step of the program with changes. Nothing, if it does not allow them.
using EagerCapture = std::function<std::optional<AnyStep>(const StepOptions&, const EagerChanges&)>;

struct EagerPlan {
  Plan plan;
  AnyStep unplanned;
  ProfiledStep planned;
};

// The search runs on the graph of the step. But eager code frees a tensor when it likes, so each candidate is judged by
// running the program under it.
class EagerPlanner {
 public:
  EagerPlanner(EagerCapture capture, const StepOptions& options)
      : capture_(std::move(capture)), options_(options), first_(run(options, {})) {}

  EagerPlan solve(Int budget_bytes) {
    require<Error>(
        options_.device.kind != Device::CUDA || options_.eval_mode || !trains_in_eval_mode(first_.forward, options_),
        "all dropout and batch norm of the model are in evaluation mode, where a training step needs less memory: ",
        how_to_state_an_eager_mode);
    const auto unplanned = [&](const AnyGraph& /*forward*/, const StepOptions& options) {
      return name_of(options.loss) == name_of(options_.loss) ? first_.joint : run(options, {}).joint;
    };
    const auto dropping = [&](const PlanProblem& problem, const DroppedResults& dropped) {
      return run(problem.options(), {.dropped = kernel_names(problem, dropped)}).joint;
    };
    const PlanProblem problem(first_.forward, options_, budget_bytes, unplanned, {}, dropping);
    EagerPlan made{.plan = make_plan(problem, KernelPlanner()),
                   .unplanned = {first_.forward, problem.joint(), problem.options()},
                   .planned = {}};
    made.plan.kernels.emplace();
    if (const auto* dropped = std::get_if<DroppedResults>(&made.plan.recomputation)) {
      made.plan.kernels = kernel_names(problem, *dropped);
      made.plan.nearest = nearest_checkpoints(problem);
    }
    made.planned = with_profile(run(problem.options(), {.dropped = *made.plan.kernels}));
    return made;
  }

 private:
  struct KernelPlanner {
    static constexpr auto name = MinCut::name;

    [[nodiscard]] static Candidate solve(const PlanProblem& problem) { return KernelSearch(problem).solve(); }
  };

  [[nodiscard]] AnyStep run(const StepOptions& options, const EagerChanges& changes) const {
    std::optional<AnyStep> step = capture_(options, changes);
    require<Error>(step.has_value(), "the model does not run under the plan");
    return std::move(*step);
  }

  static DroppedKernels kernel_names(const PlanProblem& problem, const DroppedResults& dropped) {
    const AnyGraph& joint = problem.joint();
    DroppedKernels named;
    std::map<StorageId, std::size_t> weights;
    for (const AnyNode source : placeholders(joint)) {
      if (source.role() == Role::Parameter && weights.try_emplace(source.output().storage, weights.size()).second)
        named.weights.push_back(source.target());
    }
    const std::set<KernelResult> chosen(dropped.results.begin(), dropped.results.end());
    const std::vector<KernelResult> names = problem.activations().names(problem.forward());
    KernelNamer namer;
    for (const AnyNode kernel : joint.nodes()) {
      if (!kernel.is_call() || kernel.phase() != Phase::Forward) continue;
      std::size_t weight = SIZE_MAX;
      for (const Operand& operand : kernel.operands()) {
        const auto found = weights.find(joint.metadata(operand).storage);
        if (weight == SIZE_MAX && found != weights.end()) weight = found->second;
      }
      KernelName name = namer.next(kernel.op().name(), weight);
      for (; name.index < kernel.outputs().size(); ++name.index) {
        const std::size_t number = problem.activations().number_of(kernel.value(name.index));
        if (number != nowhere && problem.activations()[number].value == kernel.value(name.index) &&
            chosen.contains(names[number]))
          named.results.insert(name);
      }
    }
    return named;
  }

  // The outermost members of lists or, in a model without any, the children of the root; in the order in which they
  // run.
  static std::vector<std::string> blocks_of(const Profile& profile) {
    std::vector<std::string> blocks;
    const auto is_block = [](const ModuleProfile& module) {
      return !module.children.empty() && module.saved_bytes > 0;
    };
    for (const NodeProfile& call : profile.nodes) {
      for (std::size_t position = 0; position != nowhere; position = child_holding(profile, position, call.module)) {
        const ModuleProfile& module = profile.modules[position];
        if (module.path.empty() || !std::ranges::all_of(after_last(module.path, "."), is_digit)) continue;
        if (is_block(module)) add_once(blocks, module.path);
        break;
      }
    }
    if (!blocks.empty()) return blocks;
    for (const std::size_t child : profile.modules.front().children) {
      if (is_block(profile.modules[child])) blocks.push_back(profile.modules[child].path);
    }
    return blocks;
  }

  static std::size_t child_holding(const Profile& profile, std::size_t parent, std::string_view path) {
    const std::vector<std::size_t>& children = profile.modules[parent].children;
    const auto found =
        std::ranges::find_if(children, [&](std::size_t child) { return is_within(path, profile.modules[child].path); });
    return found != children.end() ? *found : nowhere;
  }

  // The fewest blocks, from the first on, with which the step fits.
  [[nodiscard]] std::optional<ModuleCheckpoints> nearest_checkpoints(const PlanProblem& problem) const {
    const std::vector<std::string> blocks =
        blocks_of(summarize({problem.forward(), problem.joint(), problem.options()}));
    const auto with_first = [&](std::size_t count) -> std::optional<ModuleCheckpoints> {
      const std::vector<std::string> paths(blocks.begin(), blocks.begin() + static_cast<std::ptrdiff_t>(count));
      const std::optional<AnyStep> step = capture_(problem.options(), {.checkpointed = paths});
      if (!step) return std::nullopt;
      const Footprint memory = problem.footprint(step->joint);
      const double seconds = summarize(*step).time.total;
      return ModuleCheckpoints{paths, memory.peak_bytes(), seconds, memory.fits(problem.budget_bytes())};
    };
    std::optional<ModuleCheckpoints> best = blocks.empty() ? std::nullopt : with_first(blocks.size());
    for (std::size_t too_few = 0; best && best->fits && too_few + 1 < best->paths.size();) {
      const std::size_t count = (too_few + best->paths.size()) / 2;
      if (std::optional<ModuleCheckpoints> fewer = with_first(count); fewer && fewer->fits) {
        best = std::move(fewer);
      } else {
        too_few = count;
      }
    }
    return best;
  }

  EagerCapture capture_;
  StepOptions options_;
  AnyStep first_;
};

}  // namespace metafx::detail
