#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <metafx/ir/value.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx {

/// Something that a node made a GPU do: a kernel, a copy or a fill.
struct Launch {
  NodeId node = NodeId::None;
  std::string name{};
  /// The seconds from the first launch to this one, on the device. It is NaN if the profiler has no times for it.
  double start = 0;
  /// How long it ran on the device, or NaN likewise.
  double seconds = 0;

  friend bool operator==(const Launch&, const Launch&) = default;
};

namespace detail {

// A profiler reports in any order which call of the driver a node made, and what the device did for each such call.
class LaunchLog {
 public:
  void note_cause(std::uint32_t call, NodeId node) { causes_[call] = node; }

  void note_activity(std::uint32_t call, std::string name, std::uint64_t start_ns, std::uint64_t end_ns) {
    activities_.push_back({call, std::move(name), start_ns, end_ns});
  }

  // What no node caused is another's work, and is left out.
  std::vector<Launch> take() {
    std::erase_if(activities_, [&](const Activity& activity) { return !causes_.contains(activity.call); });
    std::ranges::stable_sort(activities_, {},
                             [](const Activity& one) { return one.is_timed() ? one.start_ns : UINT64_MAX; });
    const auto seconds = [](std::uint64_t from, std::uint64_t to) { return static_cast<double>(to - from) / 1e9; };
    std::vector<Launch> launches;
    launches.reserve(activities_.size());
    for (Activity& one : activities_) {
      constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
      Launch& launch = launches.emplace_back(Launch{causes_.at(one.call), std::move(one.name), unknown, unknown});
      if (!one.is_timed()) continue;
      launch.start = seconds(activities_.front().start_ns, one.start_ns);
      launch.seconds = seconds(one.start_ns, one.end_ns);
    }
    *this = {};
    return launches;
  }

 private:
  struct Activity {
    std::uint32_t call;
    std::string name;
    std::uint64_t start_ns;
    std::uint64_t end_ns;

    // CUPTI gives zeros where it had no room for the timestamps, or the kernel had not ended.
    [[nodiscard]] bool is_timed() const { return start_ns > 0 && end_ns >= start_ns; }
  };

  std::map<std::uint32_t, NodeId> causes_;
  std::vector<Activity> activities_;
};

}  // namespace detail
}  // namespace metafx
