#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <metafx/profile/throughput.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace metafx {

/// The steps of a sweep: each device with each length and each batch.
struct SweepAxes {
  std::vector<AnyDevice> devices{};
  std::vector<Int> batches{};
  /// With none, the model keeps its own.
  std::vector<Int> lengths{};

  /// How many steps there are.
  [[nodiscard]] std::size_t size() const {
    return devices.size() * batches.size() * std::max<std::size_t>(lengths.size(), 1);
  }
};

/// One step of a sweep.
struct SweepPoint {
  AnyDevice device{};
  Int batch = 1;
  /// Nothing if the model kept its own.
  std::optional<Int> length{};
  /// Why the model does not take these sizes. The figures are then missing.
  std::string refusal{};
  Count flops{};
  MemoryProfile memory{};
  /// The modelled time of the step.
  double seconds = 0;
  Throughput throughput{};
  /// As `Profile::upper_bound`.
  bool upper_bound = false;
  /// As `Totals::uncounted_kernels`.
  std::size_t uncounted_kernels = 0;
};

/// The steps of one model, by device, length and batch. Print it with `<<`, `write_csv` or `write_json`.
struct Sweep {
  /// What the report calls the model.
  std::string name{};
  std::vector<SweepPoint> points{};
};

/// Calls `profile_at(device, batch, length)` for each step, with all devices for one size in a row. An `Error` is that
/// size's refusal, unless the model takes no size at all.
template <std::invocable<const AnyDevice&, Int, std::optional<Int>> ProfileAt>
Sweep sweep(const SweepAxes& axes, ProfileAt&& profile_at) {
  require<Error>(axes.size() > 0, "a sweep needs a device and a batch");
  Sweep swept{.points = std::vector<SweepPoint>(axes.size())};
  const std::size_t sizes = axes.size() / axes.devices.size();
  for (std::size_t size = 0; size < sizes; ++size) {
    for (std::size_t device = 0; device < axes.devices.size(); ++device) {
      SweepPoint& point =
          swept.points[(device * sizes) + size] = {axes.devices[device], axes.batches[size % axes.batches.size()]};
      if (!axes.lengths.empty()) point.length = axes.lengths[size / axes.batches.size()];
      try {
        const Profile profile = profile_at(point.device, point.batch, point.length);
        swept.name = profile.name;
        point.flops = profile.flops.total();
        point.memory = profile.memory;
        point.seconds = profile.time.total;
        point.throughput = throughput_of(profile);
        point.upper_bound = profile.upper_bound;
        point.uncounted_kernels = profile.uncounted_kernels;
      } catch (const Error& error) {
        point.refusal = error.what();
      }
    }
  }
  const auto is_refused = [](const SweepPoint& point) { return !point.refusal.empty(); };
  require<Error>(!std::ranges::all_of(swept.points, is_refused), swept.points.front().refusal);
  return swept;
}

namespace detail {

// That with the most samples or tokens a second among those that do not fail to fit, or else the smallest.
inline const SweepPoint& quickest_of(const Sweep& swept) {
  return *std::ranges::max_element(swept.points, {}, [](const SweepPoint& point) {
    const bool may_fit = point.memory.fits.value_or(true);
    const double speed = point.throughput.tokens_per_second.value_or(point.throughput.samples_per_second.value_or(0));
    return std::tuple(point.refusal.empty(), may_fit, may_fit ? speed : -static_cast<double>(point.memory.peak_bytes));
  });
}

}  // namespace detail
}  // namespace metafx
