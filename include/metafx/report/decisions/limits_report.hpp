#pragma once

#include <metafx/io/json/writer.hpp>
#include <metafx/report/options_text.hpp>
#include <metafx/search/size_limits.hpp>
#include <ostream>
#include <string>

namespace metafx::detail {

// Lengths are tried in these steps.
inline constexpr Int length_step = 128;

// The limits of the batch or of the length. Times `unit`, they are the numbers that a user would type.
struct NamedLimits : SizeLimits {
  bool is_length = false;
  Int unit = 1;

  [[nodiscard]] std::string name() const { return is_length ? "length" : "batch"; }
};

inline void write_limits(JsonWriter& json, const NamedLimits& limits) {
  json.key("max_" + limits.name()).value(limits.largest * limits.unit);
  json.key("unplanned_max_" + limits.name()).value(limits.largest_unplanned * limits.unit);
  if (limits.is_length) return;
  json.key("fastest_batch").value(limits.fastest * limits.unit);
  json.key("fastest_batch_seconds").value(limits.fastest_seconds);
}

inline void print_limits(const NamedLimits& limits, std::ostream& out) {
  out << "The largest " << limits.name() << " is " << limits.largest * limits.unit;
  if (!limits.plan.options.inference) {
    out << " with recomputation, and "
        << (limits.largest_unplanned == 0 ? "none fits" : std::to_string(limits.largest_unplanned * limits.unit))
        << " without";
  }
  out << ".\n";
  if (!limits.refusal.empty()) out << "The model takes no larger one: " << printable(limits.refusal) << ".\n";
  if (!limits.is_length) {
    const auto rate = [&](Int batch, double seconds) {
      const double samples = static_cast<double>(batch * limits.unit * limits.plan.options.accumulation) / seconds;
      return fixed(samples, decimals_for(samples));
    };
    out << "The fastest batch is " << limits.fastest * limits.unit << ", with "
        << rate(limits.fastest, limits.fastest_seconds) << " samples a second"
        << (limits.fastest > limits.largest_unplanned ? " and recomputation" : "") << '.';
    if (limits.fastest != limits.largest)
      out << " The largest gives " << rate(limits.largest, limits.plan.seconds) << '.';
    out << '\n';
  }
}

}  // namespace metafx::detail
