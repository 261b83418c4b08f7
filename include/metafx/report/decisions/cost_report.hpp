#pragma once

#include <cmath>
#include <metafx/io/json/writer.hpp>
#include <metafx/profile/training_cost.hpp>
#include <metafx/support/units.hpp>
#include <ostream>

namespace metafx {
namespace detail {

inline void write_cost(JsonWriter& json, const TrainingCost& training) {
  json.object([&] {
    json.key("tokens").value(training.tokens);
    json.key("days").value(training.days);
    json.key("gpu_hours").value(training.gpu_hours);
    json.key("cost").value(training.cost);
  });
}

}  // namespace detail

/// Prints one sentence.
inline std::ostream& operator<<(std::ostream& out, const TrainingCost& training) {
  const auto figure = [](double value) { return detail::fixed(value, detail::decimals_for(value)); };
  out << format_count(std::llround(training.tokens)) << " tokens take "
      << (training.days < 1 ? figure(24 * training.days) + " hours" : figure(training.days) + " days") << ", or "
      << figure(training.gpu_hours) << " GPU-hours";
  if (training.cost) out << ", which cost " << figure(*training.cost);
  return out << ".\n";
}

}  // namespace metafx
