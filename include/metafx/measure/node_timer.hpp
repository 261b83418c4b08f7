#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <metafx/ir/node.hpp>
#include <utility>
#include <vector>

namespace metafx {

/// Marks moments on one kind of device. `mark` must not wait for the device; `seconds_between` may. `reset` ends the
/// life of all marks.
template <class C>
concept Clock = requires(C clock, const typename C::Mark& mark) {
  { C::device } -> std::convertible_to<Device>;
  { clock.mark() } -> std::same_as<typename C::Mark>;
  { clock.seconds_between(mark, mark) } -> std::same_as<double>;
  clock.reset();
};

/// The host's steady clock. It is right only for the CPU, since a GPU's kernels return before they have run.
struct HostClock {
  using Mark = std::chrono::steady_clock::time_point;
  static constexpr Device device = Device::CPU;

  static Mark mark() { return std::chrono::steady_clock::now(); }
  static double seconds_between(Mark first, Mark second) {
    return std::chrono::duration<double>(second - first).count();
  }
  static void reset() {}
};

/// When one call ran, in seconds since the first began.
struct NodeTime {
  NodeId node = NodeId::None;
  double start = 0;
  /// How long it took.
  double seconds = 0;

  friend constexpr bool operator==(const NodeTime&, const NodeTime&) = default;
};

namespace detail {

// A view launches nothing, so observing it on a device would only cost time.
constexpr bool does_work(AnyNode node) { return node.is_call() && node.op().work() != Work::None; }

}  // namespace detail

/// An observer that times each call, other than views. It only marks during the run, and reads the marks afterwards.
/// Put it last among the observers, to keep the others out of its times.
template <Clock C>
class NodeTimer {
 public:
  explicit NodeTimer(C clock = {}) : clock_(std::move(clock)) {}

  void before(AnyNode node) {
    if (detail::does_work(node)) start_ = clock_.mark();
  }

  void after(AnyNode node, const auto& /*results*/) {
    if (detail::does_work(node)) spans_.push_back({node.id(), start_, clock_.mark()});
  }

  /// A `NodeTime` for each call so far, in the order of the run. It waits for the device, and the timer then starts
  /// anew.
  std::vector<NodeTime> take() {
    std::vector<NodeTime> times;
    times.reserve(spans_.size());
    for (const auto& [node, start, end] : spans_) {
      times.push_back({node, clock_.seconds_between(spans_.front().start, start), clock_.seconds_between(start, end)});
    }
    spans_.clear();
    clock_.reset();
    return times;
  }

 private:
  struct Span {
    NodeId node;
    typename C::Mark start;
    typename C::Mark end;
  };

  C clock_;
  typename C::Mark start_{};
  std::vector<Span> spans_;
};

/// Times each call on the CPU.
using HostTimer = NodeTimer<HostClock>;

}  // namespace metafx
