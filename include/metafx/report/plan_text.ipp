#pragma once

#ifdef METAFX_COMPILED
#include <metafx/report/plan_text.hpp>
#endif

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/plan/plan.hpp>
#include <metafx/report/options_text.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/support/text_table.hpp>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

namespace detail {

// Modules whose paths differ only in their last number, as "layers.{0..11,13}.mlp".
class ModuleFamily {
 public:
  // What the members have in common: the parts before and after the number.
  using Stem = std::pair<std::string, std::string>;

  static std::pair<Stem, std::optional<long>> split(std::string_view path) {
    for (std::string_view head = path; !head.empty(); head = before_last(head, ".")) {
      const std::string_view part = after_last(head, ".");
      if (part.empty() || part.size() > 9 || !std::ranges::all_of(part, is_digit)) continue;
      return {{std::string(head.substr(0, head.size() - part.size())), std::string(path.substr(head.size()))},
              std::stol(std::string(part))};
    }
    return {{std::string(path), ""}, std::nullopt};
  }

  void add(const RecomputedModule& module) {
    const auto [stem, number] = split(module.path);
    stem_ = stem;
    if (number) numbers_.push_back(*number);
    for (const std::string& op : module.ops) {
      if (std::ranges::find(sum_.ops, op) == sum_.ops.end()) sum_.ops.push_back(op);
    }
    sum_.bytes = checked_add(sum_.bytes, module.bytes);
    sum_.flops += module.flops;
    sum_.seconds += module.seconds;
  }

  [[nodiscard]] RecomputedModule sum() const {
    std::vector<long> numbers = numbers_;
    std::ranges::sort(numbers);
    std::vector<std::string> runs;
    for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
      while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
      runs.push_back(first == last ? concat(numbers[first]) : concat(numbers[first], "..", numbers[last]));
    }
    const std::string listed = runs.size() > most_runs
                                   ? concat(numbers.size(), " of ", numbers.front(), "..", numbers.back())
                                   : join(runs, ",");
    RecomputedModule named = sum_;
    named.path = stem_.first + (numbers.size() > 1 ? '{' + listed + '}' : listed) + stem_.second;
    return named;
  }

 private:
  static constexpr std::size_t most_runs = 4;

  Stem stem_;
  std::vector<long> numbers_;
  RecomputedModule sum_;
};

inline TextTable recomputed_table(const std::vector<RecomputedModule>& modules) {
  constexpr std::size_t most_rows = 16;
  std::map<ModuleFamily::Stem, ModuleFamily> families;
  for (const RecomputedModule& module : modules) families[ModuleFamily::split(module.path).first].add(module);
  std::vector<RecomputedModule> rows;
  rows.reserve(families.size());
  for (const auto& family : families) rows.push_back(family.second.sum());
  std::ranges::stable_sort(rows, std::greater(), &RecomputedModule::bytes);
  if (rows.size() > most_rows) {
    ModuleFamily rest;
    for (const RecomputedModule& row : std::span(rows).subspan(most_rows - 1)) rest.add(row);
    rows[most_rows - 1] = rest.sum();
    rows[most_rows - 1].path = concat('(', rows.size() + 1 - most_rows, " more)");
    rows.resize(most_rows);
  }
  using enum TextTable::Align;
  TextTable table({Left, Left, Right, Right, Right});
  table.add_row({"module", "runs again", "makes", "FLOPs", "time"});
  table.add_rule();
  for (const RecomputedModule& row : rows) {
    table.add_row({row.path.empty() ? "(root)" : row.path, first_few(row.ops), format_bytes(row.bytes),
                   row.flops == 0 ? "-" : format_flops(row.flops), format_seconds(row.seconds)});
  }
  return table;
}

inline std::string decision_text(const Plan& plan) {
  if (const auto* dropped = std::get_if<DroppedResults>(&plan.recomputation)) {
    if (dropped->results.empty()) return "recompute nothing, and free each tensor right after its last use";
    return concat("make ", dropped->results.size(), " results of kernels again in backward (", printable(plan.planner),
                  ')');
  }
  const std::size_t regions = std::get<Checkpoints>(plan.recomputation).regions.size();
  if (plan.options.parallel.checkpoint_blocks) return "checkpoint each block";
  if (regions == 0) return "recompute nothing, as the step fits";
  return concat("checkpoint ", regions, regions == 1 ? " region (" : " regions (", printable(plan.planner), ')');
}

inline std::string nearest_text(const Plan& plan, const ModuleCheckpoints& nearest) {
  std::map<ModuleFamily::Stem, ModuleFamily> families;
  for (const std::string& path : nearest.paths) families[ModuleFamily::split(path).first].add({path});
  std::vector<std::string> names;
  names.reserve(families.size());
  for (const auto& family : families) names.push_back(family.second.sum().path);
  const double added = 100 * (nearest.seconds - plan.unplanned_seconds) / plan.unplanned_seconds;
  return concat(nearest.fits ? "" : "it is not enough to ", "wrap ", join(names), " in checkpoint: peak ",
                format_bytes(nearest.peak_bytes), ", and ", fixed(added, 1), "% more time");
}

METAFX_INLINE Summary summary_of(const Plan& plan) {
  Summary rows;
  rows.emplace_back("inputs", first_few(plan.inputs));
  if (const std::string settings = step_settings(plan.options); !settings.empty()) rows.emplace_back("step", settings);
  rows.emplace_back("plan", decision_text(plan));
  rows.emplace_back("peak memory", concat(format_bytes(plan.peak_bytes), ", and ",
                                          format_bytes(plan.unplanned_peak_bytes), " without the plan"));
  if (plan.cuda) rows.emplace_back("GPU memory", cuda_memory_text(*plan.cuda));
  if (!plan.cuda && format_bytes(plan.allocated_bytes) != format_bytes(plan.peak_bytes))
    rows.emplace_back("allocated", format_bytes(plan.allocated_bytes) + " with the kernels' scratch space");
  if (!plan.modules.empty()) {
    const double added = 100 * (plan.seconds - plan.unplanned_seconds) / plan.unplanned_seconds;
    rows.emplace_back("recomputed", concat(format_flops(plan.recompute_flops), ", or ",
                                           percent(plan.recompute_flops, plan.forward_flops), " of forward's"));
    rows.emplace_back("time", concat(format_seconds(plan.seconds), " modelled, or ", fixed(added, 1), "% more"));
  }
  if (plan.nearest) rows.emplace_back("in PyTorch", nearest_text(plan, *plan.nearest));
  return rows;
}

}  // namespace detail

METAFX_INLINE std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  out << (plan.name.empty() ? "model" : detail::printable(plan.name)) << ": " << detail::step_title(plan.options)
      << " within " << format_bytes(plan.budget_bytes) << "\n\n";
  out << detail::table_of(detail::summary_of(plan)) << '\n';
  if (!plan.modules.empty()) out << detail::recomputed_table(plan.modules) << '\n';
  detail::print_step_notes(plan, out);
  return out;
}

}  // namespace metafx
