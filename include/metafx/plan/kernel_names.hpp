#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// A result of a kernel, by its place after a weight: result `index` of the one of number `occurrence` among those named
// `op` that run once forward has come to `weight` for the time of number `visit`. Unlike a count of all calls, that
// holds for other sizes, and where a part of the model takes another path.
struct KernelName {
  std::size_t weight = SIZE_MAX;
  std::size_t visit = 0;
  std::string op{};
  std::size_t occurrence = 0;
  std::uint32_t index = 0;

  friend auto operator<=>(const KernelName&, const KernelName&) = default;
};

// The results that an eager forward does not keep.
struct DroppedKernels {
  // The paths that `KernelName::weight` counts.
  std::vector<std::string> weights{};
  std::set<KernelName> results{};

  friend bool operator==(const DroppedKernels&, const DroppedKernels&) = default;
};

class KernelNamer {
 public:
  // `weight` is the first that the kernel reads, or SIZE_MAX.
  KernelName next(std::string_view op, std::size_t weight) {
    if (weight != SIZE_MAX && weight != weight_) {
      weight_ = weight;
      visit_ = visits_[weight]++;
      counts_.clear();
    }
    std::string name(op);
    const std::size_t occurrence = counts_[name]++;
    return {weight_, visit_, std::move(name), occurrence};
  }

 private:
  std::size_t weight_ = SIZE_MAX;
  std::size_t visit_ = 0;
  std::map<std::size_t, std::size_t> visits_;
  std::map<std::string, std::size_t> counts_;
};

}  // namespace metafx::detail
