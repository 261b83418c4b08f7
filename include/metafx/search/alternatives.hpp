#pragma once

// Why the layouts that come to mind first are not the best.

#include <algorithm>
#include <array>
#include <cmath>
#include <metafx/search/branch_and_bound.hpp>
#include <metafx/support/units.hpp>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

namespace metafx::detail {

// DDP, FSDP, and Megatron-LM's node of `tp` with either FSDP or a pipeline across the nodes.
inline std::vector<Layout> obvious_layouts(Int gpus, Int gpus_per_node) {
  const Int node = std::gcd(gpus, gpus_per_node);
  std::vector<Layout> layouts;
  for (const Layout& layout : {Layout{.dp = gpus}, Layout{.fsdp = gpus}, Layout{.fsdp = gpus / node, .tp = node},
                               Layout{.tp = node, .pp = gpus / node}}) {
    if (std::ranges::find(layouts, layout) == layouts.end()) layouts.push_back(layout);
  }
  return layouts;
}

constexpr bool has_degrees_of(const Layout& layout, const Layout& degrees) {
  return have_same_degrees(layout, degrees) && layout.dp == degrees.dp && layout.fsdp == degrees.fsdp;
}

// What `time` has most of beyond `best`.
inline std::string main_cause(const Setup& setup, const StepTime& time, const Trial& best) {
  const auto recomputing = [](const Setup& of, const StepTime& its) {
    return its.recompute * static_cast<double>(of.layout.micro_batches);
  };
  const std::array<std::pair<double, const char*>, 5> causes{
      {{time.communication - best.time.communication,
        setup.layout.offload_activations ? "waiting for collectives and copies" : "waiting for collectives"},
       {time.bubble - best.time.bubble, "in the pipeline's bubble"},
       {recomputing(setup, time) - recomputing(best.setup, best.time), "recomputing"},
       {time.optimizer - best.time.optimizer,
        setup.layout.offload_optimizer ? "moving the optimizer's state" : "updating"},
       {time.idle - best.time.idle, "waiting for the host"}}};
  const auto [seconds, cause] = std::ranges::max(causes, {}, &std::pair<double, const char*>::first);
  if (seconds < (time.total - best.time.total) / 4) return "in kernels that are smaller or repeated";
  return concat(format_seconds(seconds), " more ", cause);
}

inline std::string reason_against(const Layout& degrees, const BranchAndBound& search, const Trial& best,
                                  ModelSizes& model, Int budget_bytes) {
  std::optional<Int> least_bytes;
  std::optional<BoundedSetup> quickest;
  bool is_simulated = false;
  for (BoundedSetup one : search.bounded()) {
    if (!has_degrees_of(one.setup.layout, degrees)) continue;
    const auto trial = std::ranges::find(search.trials(), one.setup, &Trial::setup);
    if (trial != search.trials().end()) one = {one.setup, trial->time, trial->needed_bytes};
    least_bytes = std::min(least_bytes.value_or(one.needed_bytes), one.needed_bytes);
    if (one.needed_bytes > budget_bytes || (quickest && quickest->time.total <= one.time.total)) continue;
    quickest = one;
    is_simulated = trial != search.trials().end();
  }
  if (!least_bytes) {
    if (const std::string& refusal = model.smallest().refusal_of(degrees); !refusal.empty()) return refusal;
    if (to_index(degrees.pp) > model.smallest().chain().size()) return "the model has too few blocks";
    return model.options().parallel.param_dtype && degrees.fsdp == 1
               ? "the parameters' dtype needs fsdp"
               : "the global batch does not divide among its ranks";
  }
  if (!quickest) return concat("needs at least ", format_bytes(*least_bytes), " on each");
  const long percent = std::lround(std::floor(100 * ((quickest->time.total / best.time.total) - 1)));
  if (percent < 1) return is_simulated ? "about as quick" : "not simulated, and may be as quick";
  return concat(is_simulated ? "" : "at least ", percent,
                "% slower: ", main_cause(quickest->setup, quickest->time, best));
}

inline std::vector<Alternative> alternatives_to(const BranchAndBound& search, const Trial& best, ModelSizes& model,
                                                Int budget_bytes) {
  std::vector<Alternative> alternatives;
  for (const Layout& degrees : obvious_layouts(best.setup.layout.ranks(), cluster_of(model.options()).gpus_per_node)) {
    const auto is_it = [&](const Trial& shown) { return has_degrees_of(shown.setup.layout, degrees); };
    if (std::ranges::none_of(search.best(), is_it))
      alternatives.push_back({degrees, reason_against(degrees, search, best, model, budget_bytes)});
  }
  return alternatives;
}

}  // namespace metafx::detail
