#pragma once

#include <algorithm>
#include <cmath>
#include <metafx/report/options_text.hpp>
#include <metafx/search/search.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace metafx {
namespace detail {

inline std::string degrees_or_one(const Layout& layout) {
  return layout.ranks() > 1 ? degrees_text(layout) : "one rank";
}

// What it does besides dividing.
inline std::string extras_text(const Setup& setup, bool is_planned = false) {
  const Layout& layout = setup.layout;
  std::vector<std::string> extras;
  if (layout.fsdp > 1) extras.push_back(concat("ZeRO ", zero_stage_of(layout, setup.zero_stage)));
  if (layout.sequence_parallel) extras.emplace_back("sequence parallel");
  if (layout.stages() > layout.pp) extras.push_back(concat(layout.stages_per_rank, " stages a rank"));
  if (layout.checkpoint_blocks) extras.emplace_back("checkpoints");
  if (is_planned) extras.emplace_back("planned recomputation");
  if (layout.offload_activations) extras.emplace_back("activations offloaded");
  if (layout.offload_optimizer) extras.emplace_back("optimizer offloaded");
  return join(extras);
}

inline std::string passes_text(const Setup& setup) {
  return concat(setup.layout.micro_batches, " x ", setup.micro_batch);
}

inline std::string rate_text(const Throughput& speed) {
  const std::optional<double> rate = speed.tokens_per_second ? speed.tokens_per_second : speed.samples_per_second;
  if (!rate) return "-";
  return *rate < 1000 ? fixed(*rate, decimals_for(*rate)) : format_count(std::llround(*rate));
}

inline std::string speed_unit(const Throughput& speed) { return speed.tokens_per_second ? "tokens/s" : "samples/s"; }

inline TextTable trial_table(const std::vector<Trial>& trials) {
  using enum TextTable::Align;
  TextTable table({Left, Right, Right, Right, Right, Right, Right, Left});
  table.add_row({"layout", "passes", "time", speed_unit(trials.front().throughput), "MFU", "peak", "needs", "with"});
  table.add_rule();
  for (const Trial& trial : trials) {
    table.add_row({degrees_or_one(trial.setup.layout), passes_text(trial.setup), format_seconds(trial.time.total),
                   rate_text(trial.throughput), concat(std::lround(100 * trial.throughput.share_of_peak_flops), '%'),
                   format_bytes(trial.peak_bytes), format_bytes(trial.needed_bytes),
                   extras_text(trial.setup, trial.is_planned)});
  }
  return table;
}

inline std::string effort_text(const Search& search) {
  const double best = std::ranges::find(search.best, false, &Trial::is_planned)->time.total;
  const std::string counts = concat(search.setups, " setups bounded, and ", search.trials.size(), " simulated; ");
  if (search.least_seconds >= best) return counts + "no other is quicker";
  return concat(counts, "no other can be more than ",
                fixed(std::ceil(1000 * (1 - (search.least_seconds / best))) / 10, 1), "% quicker");
}

inline Summary summary_of(const Search& search) {
  StepOptions step = search.plan.options;
  step.parallel = {.param_dtype = step.parallel.param_dtype, .reduce_dtype = step.parallel.reduce_dtype};
  step.zero = {};
  Summary rows{{"batch", concat(search.global_batch, " in all; a pass has ", first_few(search.plan.inputs))}};
  if (const std::string settings = step_settings(step); !settings.empty()) rows.emplace_back("step", settings);
  rows.emplace_back("search", effort_text(search));
  if (search.could_plan)
    rows.emplace_back("", "a thorough search would also plan single results in the place of the checkpoints");
  if (const Int bytes = search.best.front().host_bytes; bytes > 0)
    rows.emplace_back("host memory", format_bytes(bytes) + " offloaded by a rank of the first");
  return rows;
}

}  // namespace detail

/// Prints the best layouts, why others lose, and PyTorch's calls for the first.
inline std::ostream& operator<<(std::ostream& out, const Search& search) {
  const Plan& plan = search.plan;
  out << (plan.name.empty() ? "model" : detail::printable(plan.name)) << ": training on " << search.gpus << " x "
      << detail::printable(plan.options.device.name) << ", within " << format_bytes(plan.budget_bytes) << " each\n\n"
      << detail::table_of(detail::summary_of(search)) << '\n'
      << detail::trial_table(search.best) << '\n';
  detail::Summary others;
  for (const auto& [layout, reason] : search.alternatives)
    others.emplace_back("not " + detail::degrees_or_one(layout), reason);
  if (!others.empty()) out << detail::table_of(others) << '\n';
  if (search.best.front().is_planned) out << "# For the second row. The first needs its saved plan.\n";
  out << search.code << '\n';
  detail::print_step_notes(plan, out);
  return out;
}

}  // namespace metafx
