#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <metafx/analysis/module_patterns.hpp>
#include <metafx/profile/profile.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

/// One figure in two profiles.
struct Change {
  double before = 0;
  double after = 0;

  /// 0.05 for 5% more. It is infinite for what was not there before.
  [[nodiscard]] double growth() const { return after == before ? 0 : (after - before) / before; }
};

/// What equal modules have of their own, without their children.
struct ModuleChange {
  /// With `*` for each number.
  std::string path{};
  Change parameters{};
  Change flops{};
  Change saved_bytes{};
};

/// How two profiles differ. Print it with `<<`.
struct ProfileDiff {
  Change peak_bytes{};
  Change saved_bytes{};
  Change parameters{};
  Change flops{};
  Change seconds{};
  /// Those that differ. The first has gained the largest share of some total.
  std::vector<ModuleChange> modules{};

  /// The names of those among the peak, the FLOPs and the time that have grown by more than `share`.
  [[nodiscard]] std::vector<std::string> grown_above(double share) const {
    std::vector<std::string> names;
    for (const auto& [name, change] : {std::pair("peak memory", peak_bytes), {"FLOPs", flops}, {"time", seconds}}) {
      if (change.growth() > share) names.emplace_back(name);
    }
    return names;
  }
};

/// How `after` differs from `before`. Modules are matched by their paths.
inline ProfileDiff diff(const Profile& before, const Profile& after) {
  ProfileDiff changes;
  std::map<std::string, ModuleChange> by_pattern;
  for (const auto& [profile, side] : {std::pair(&before, &Change::before), std::pair(&after, &Change::after)}) {
    changes.peak_bytes.*side = static_cast<double>(profile->memory.peak_bytes);
    changes.saved_bytes.*side = static_cast<double>(profile->memory.saved_bytes);
    changes.parameters.*side = static_cast<double>(profile->parameters);
    changes.flops.*side = static_cast<double>(profile->flops.total() + profile->recompute_flops);
    changes.seconds.*side = profile->time.total;
    const auto add = [&, own = side](std::string_view path, const Totals& totals, double sign) {
      ModuleChange& row = by_pattern[detail::pattern_of(path)];
      row.parameters.*own += sign * static_cast<double>(totals.parameters);
      row.flops.*own += sign * static_cast<double>(totals.flops.total() + totals.recompute_flops);
      row.saved_bytes.*own += sign * static_cast<double>(totals.saved_bytes);
    };
    for (const ModuleProfile& module : profile->modules) {
      add(module.path, module, 1);
      if (!module.path.empty()) add(detail::before_last(module.path, "."), module, -1);
    }
  }
  const auto shares_of = [&](const ModuleChange& row) {
    const auto share = [](const Change& part, const Change& whole) {
      return (part.after - part.before) / std::max({whole.before, whole.after, 1.0});
    };
    return std::minmax({share(row.parameters, changes.parameters), share(row.flops, changes.flops),
                        share(row.saved_bytes, changes.saved_bytes)});
  };
  for (auto& [pattern, row] : by_pattern) {
    row.path = pattern;
    // Sums beyond 2^53 are rounded.
    if (const auto [least, most] = shares_of(row); std::max(-least, most) > 1e-12) changes.modules.push_back(row);
  }
  std::ranges::stable_sort(changes.modules, std::greater(), [&](const ModuleChange& row) {
    const auto [least, most] = shares_of(row);
    return std::pair(std::max(most, 0.0), -least);
  });
  return changes;
}

}  // namespace metafx
