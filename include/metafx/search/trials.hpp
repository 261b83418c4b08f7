#pragma once

// What a search is given, and what it finds.

#include <cstddef>
#include <functional>
#include <metafx/plan/plan.hpp>
#include <metafx/plan/problem.hpp>
#include <metafx/profile/throughput.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx {

/// How far a search has come.
struct SearchProgress {
  /// The number of GPUs that is being tried.
  Int gpus = 0;
  /// The setups whose time and memory have been bounded.
  std::size_t bounded = 0;
  /// The setups whose step has been simulated.
  std::size_t simulated = 0;
};

/// What a search is for.
struct SearchOptions {
  /// How many GPUs to use. By default it is the fewest on which a layout fits.
  std::optional<Int> gpus{};
  /// The samples of one update, on all GPUs together.
  Int global_batch = 1;
  /// What a step may take of each GPU. By default, its memory.
  std::optional<Int> budget_bytes{};
  /// Whether layouts may use the host's memory.
  bool offload = true;
  /// How many layouts to give. No two of them have the same `tp` and `pp`.
  std::size_t count = 3;
  /// Once the search has found that many and simulated so many kernels, it stops even if another could be quicker.
  std::size_t effort = 50'000;
  std::function<void(const SearchProgress&)> on_progress{};
};

/// One way to divide the global batch and the model: a layout with its micro-batch.
struct Setup {
  Layout layout{};
  /// As `Sharding::stage`.
  int zero_stage = 0;
  /// The samples of one pass on one rank.
  Int micro_batch = 1;

  /// `options` for a step with this setup.
  [[nodiscard]] StepOptions applied_to(StepOptions options) const {
    options.parallel = layout;
    options.zero = {zero_stage, 1};
    return options;
  }

  friend constexpr bool operator==(const Setup&, const Setup&) = default;
};

/// A setup whose step has been simulated.
struct Trial {
  Setup setup{};
  StepTime time{};
  Throughput throughput{};
  /// The peak of the tensors of the fullest rank.
  Int peak_bytes = 0;
  /// All that this rank takes of its device, with the allocator's reserve and the context.
  Int needed_bytes = 0;
  /// The pinned memory that a rank needs for what it offloads.
  Int host_bytes = 0;
  /// Whether the step fits the budget.
  bool fits = false;
  /// A plan of `MinCut` takes the place of checkpoints.
  bool is_planned = false;
};

/// A setup with the least time and memory that its step could take.
struct BoundedSetup {
  Setup setup{};
  /// A lower bound of `Trial::time`.
  StepTime time{};
  /// A lower bound of `Trial::needed_bytes`.
  Int needed_bytes = 0;
};

/// A layout that one would think of first, and why it loses. The report has a row that starts with "not" for each.
struct Alternative {
  /// Only its degrees are set.
  Layout layout{};
  std::string reason{};
};

/// What a search has found. Print it with `<<` or `write_json`.
struct Search {
  /// The number of GPUs that was given, or else the fewest on which a layout fits.
  Int gpus = 0;
  Int global_batch = 0;
  /// The setups that fit, the quickest first. One that is planned comes before the same degrees with checkpoints.
  std::vector<Trial> best{};
  std::vector<Alternative> alternatives{};
  /// The plan of the first of `best`, for the graph of one micro-batch.
  Plan plan{};
  /// PyTorch's calls for the first that is not planned, with which the `alternatives` are compared too.
  std::string code{};
  /// Every setup that was simulated.
  std::vector<Trial> trials{};
  /// The curve of time against memory: the setups for which no other has lower bounds of both, by their memory.
  std::vector<BoundedSetup> frontier{};
  /// How many setups there are.
  std::size_t setups = 0;
  /// None of those that fits takes less time. It is that of the best among them, unless the effort ran out.
  double least_seconds = 0;
  /// The effort ran out before a plan was tried in the place of the best layout's checkpoints.
  bool could_plan = false;
};

namespace detail {

// Gives the forward graph for a batch, and throws an `Error` for one that the model does not take.
using GraphAtBatch = std::function<AnyGraph(Int batch)>;

}  // namespace detail
}  // namespace metafx
