#pragma once

// Finds the kernel constants that explain measured times best.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <metafx/device/kernels/kernel_model.hpp>
#include <metafx/measure/kernel_cases.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// How the host's time to issue a GPU's kernels shows in a measurement.
enum class Issuing : std::uint8_t {
  Hidden,  // not at all, as in a CUDA graph
  Beside,  // the calls follow each other, and the slower of host and GPU sets the pace
  Before,  // one call is timed on an idle GPU
};

// The time that some kernels took together.
struct TimedKernels {
  std::vector<KernelCase> kernels;
  double seconds = 0;
  Issuing issuing = Issuing::Hidden;

  [[nodiscard]] double modelled_seconds(const AnyDevice& device) const {
    double sum = issuing == Issuing::Before ? device.kernels.issue_seconds : 0;
    for (const KernelCase& kernel : kernels) {
      const double own = kernel_seconds(kernel.op, kernel.operands, kernel.results, device);
      sum += static_cast<double>(kernel.calls) *
             std::max(own, issuing == Issuing::Beside ? device.kernels.issue_seconds : 0);
    }
    return sum;
  }

  // Positive if the model is too slow.
  [[nodiscard]] double error(const AnyDevice& device) const { return (modelled_seconds(device) / seconds) - 1; }
};

// Hooke and Jeeves's pattern search, on the logarithms of the constants. It needs no derivatives, which whole waves of
// tiles do not have.
class ConstantFit {
 public:
  using Member = double KernelConstants::*;

  ConstantFit(AnyDevice device, std::span<const TimedKernels> samples, std::vector<Member> members)
      : device_(std::move(device)), samples_(samples), members_(std::move(members)) {}

  KernelConstants run() && {
    Point best = at(device_.kernels);
    for (int halving = 0; halving < 8; ++halving) {
      const double factor = std::exp2(std::ldexp(1, -halving));
      for (Point next = explore(best, factor); next.is_better_than(best); next = explore(best, factor)) {
        while (next.is_better_than(best)) {
          const Point former = std::exchange(best, next);
          next = explore(beyond(former, best), factor);
        }
      }
    }
    return best.constants;
  }

 private:
  struct Point {
    KernelConstants constants;
    double loss;

    // A constant that hardly matters must not drift away.
    [[nodiscard]] bool is_better_than(const Point& other) const { return loss < other.loss * (1 - 1e-4); }
  };

  // The loss grows with the square of a small error and in step with a large one, so that outliers count for little.
  Point at(KernelConstants constants) {
    constexpr double small_error = 0.05;
    for (const auto& [name, member] : kernel_constants) {
      if (name.ends_with("_share")) constants.*member = std::min(constants.*member, 1.0);
    }
    device_.kernels = constants;
    double loss = 0;
    for (const TimedKernels& sample : samples_) loss += std::hypot(small_error, std::log1p(sample.error(device_)));
    return {constants, loss};
  }

  Point explore(Point point, double factor) {
    for (const Member member : members_) {
      for (const double change : {factor, 1 / factor}) {
        KernelConstants changed = point.constants;
        changed.*member *= change;
        const Point tried = at(changed);
        if (!tried.is_better_than(point)) continue;
        point = tried;
        break;
      }
    }
    return point;
  }

  // The same move once more.
  Point beyond(const Point& from, const Point& to) {
    KernelConstants further = to.constants;
    for (const Member member : members_) {
      if (from.constants.*member > 0) further.*member *= to.constants.*member / from.constants.*member;
    }
    return at(further);
  }

  AnyDevice device_;
  std::span<const TimedKernels> samples_;
  std::vector<Member> members_;
};

// Changes those constants of `device` so that it explains `samples` best.
inline void fit(AnyDevice& device, std::span<const TimedKernels> samples, std::vector<ConstantFit::Member> members) {
  device.kernels = ConstantFit(device, samples, std::move(members)).run();
}

// A kernel that is called once, with the results of its rule.
inline KernelCase kernel_case(AnyOp op, std::vector<MetaTensor> operands) {
  operands.resize(op.padded_count(operands.size()));
  std::vector<MetaTensor> results = infer(op, operands);
  return {.op = std::move(op), .operands = std::move(operands), .results = std::move(results), .calls = 1};
}

}  // namespace metafx::detail
