#pragma once

// The charts of a search and of a sweep.

#include <metafx/report/html/plot.hpp>
#include <metafx/report/search/sweep_report.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail::html {

inline std::string label_of(const Setup& setup, bool is_planned = false) {
  return concat(degrees_or_one(setup.layout), ", ", passes_text(setup), '\n', extras_text(setup, is_planned));
}

inline std::vector<Plot> plots_of(const Search& search) {
  const auto budget = static_cast<double>(search.plan.budget_bytes);
  Plot::Series bounds{"lower bounds"};
  for (const auto& [setup, time, needed_bytes] : search.frontier) {
    const auto bytes = static_cast<double>(needed_bytes);
    // The slowest and the largest would leave no room for those that matter.
    if (time.total <= 3 * search.best.front().time.total && bytes <= 3 * budget)
      bounds.points.push_back({bytes, time.total, label_of(setup), bytes <= budget});
  }
  Plot::Series simulated{"simulated", false};
  for (const Trial& trial : search.trials) {
    simulated.points.push_back({static_cast<double>(trial.needed_bytes), trial.time.total,
                                label_of(trial.setup, trial.is_planned), trial.fits});
  }
  return {{"Time against memory",
           {"memory of each", Plot::Unit::Bytes},
           {"time of a step", Plot::Unit::Seconds},
           {std::move(bounds), std::move(simulated)},
           budget}};
}

inline std::vector<Plot> plots_of(const Sweep& swept) {
  Plot speed{"Speed", {"batch"}, {speed_unit(quickest_of(swept).throughput)}};
  Plot memory{"Memory", {"batch"}, {"peak", Plot::Unit::Bytes}};
  for (const SweepPoint& point : swept.points) {
    if (!point.refusal.empty()) continue;
    const std::string name = concat(point.device.name, point.length ? concat(", length ", *point.length) : "");
    const auto add = [&](Plot& plot, double figure) {
      if (plot.series.empty() || plot.series.back().name != name) plot.series.push_back({name});
      plot.series.back().points.push_back(
          {static_cast<double>(point.batch), figure, name, point.memory.fits.value_or(true)});
    };
    add(speed, point.throughput.tokens_per_second.value_or(point.throughput.samples_per_second.value_or(0)));
    add(memory, static_cast<double>(point.memory.peak_bytes));
  }
  return {std::move(speed), std::move(memory)};
}

}  // namespace metafx::detail::html
