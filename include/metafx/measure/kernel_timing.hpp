#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <metafx/device/roofline.hpp>
#include <metafx/measure/kernel_cases.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace metafx {

/// The middle and the spread of some times.
struct Samples {
  std::size_t count = 0;
  double median = 0;
  /// The first quartile.
  double low = 0;
  /// The third quartile.
  double high = 0;

  /// The median and the quartiles of `seconds`.
  static Samples of(std::vector<double> seconds) {
    require<Error>(!seconds.empty(), "there are no samples");
    std::ranges::sort(seconds);
    const auto quantile = [&](double share) {
      const double place = share * static_cast<double>(seconds.size() - 1);
      const auto below = static_cast<std::size_t>(place);
      return std::lerp(seconds[below], seconds[std::min(below + 1, seconds.size() - 1)],
                       place - static_cast<double>(below));
    };
    return {seconds.size(), quantile(0.5), quantile(0.25), quantile(0.75)};
  }
};

/// How long one kernel took on its own.
struct KernelTiming {
  KernelCase kernel{};
  /// The time of one call, or nothing if the kernel was skipped.
  std::optional<Samples> seconds{};
  /// Why it was skipped, or empty.
  std::string skipped{};

  /// The work of one call, or nothing if that is unknown.
  [[nodiscard]] std::optional<Cost> cost() const { return detail::cost_of(kernel.op, kernel.operands, kernel.results); }

  /// At the median time. It is nothing unless both the time and the cost are known.
  [[nodiscard]] std::optional<double> flops_per_second() const { return rate(&Cost::flops); }
  /// At the median time. It is nothing unless both the time and the cost are known.
  [[nodiscard]] std::optional<double> bytes_per_second() const { return rate(&Cost::bytes_moved); }
  /// The time of its FLOPs or of its bytes at the rates of `device`, whichever is longer, over the median time.
  [[nodiscard]] std::optional<double> roofline_share(const AnyDevice& device) const {
    const std::optional<double> least = detail::roofline_seconds(kernel.op, kernel.operands, kernel.results, device);
    return least && seconds ? std::optional(*least / seconds->median) : std::nullopt;
  }

 private:
  [[nodiscard]] std::optional<double> rate(Count Cost::* amount) const {
    const std::optional<Cost> known = cost();
    return known && seconds ? std::optional(static_cast<double>((*known).*amount) / seconds->median) : std::nullopt;
  }
};

/// The times of a graph's kernels, each on its own. Print it with `<<` or `write_json`.
struct Benchmark {
  /// What the report calls the model.
  std::string name{};
  /// Whose roofline the times are compared with.
  AnyDevice device{};
  /// In the order in which each first runs.
  std::vector<KernelTiming> kernels{};

  /// The sum of the medians over all calls, without the kernels that were skipped.
  [[nodiscard]] double seconds() const {
    double sum = 0;
    for (const KernelTiming& one : kernels)
      sum += one.seconds ? static_cast<double>(one.kernel.calls) * one.seconds->median : 0;
    return sum;
  }

  /// The measured time of each kernel, for `plan_problem`.
  [[nodiscard]] KernelTimes kernel_times() const {
    KernelTimes times;
    for (const KernelTiming& one : kernels) {
      if (one.seconds) times.add(one.kernel.op, one.kernel.operands, one.seconds->median);
    }
    return times;
  }
};

}  // namespace metafx
