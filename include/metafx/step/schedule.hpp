#pragma once

// A step runs on two clocks. The host issues kernels into a queue, and a GPU runs them in that order. The host waits
// where it needs a result, and where the queue is full. On the CPU issuing takes no time of its own.

#include <algorithm>
#include <cstddef>
#include <metafx/analysis/cost.hpp>
#include <metafx/ir/any_graph.hpp>
#include <metafx/step/heap_growth.hpp>
#include <metafx/step/step_options.hpp>
#include <metafx/step/step_time.hpp>
#include <optional>
#include <span>
#include <vector>

namespace metafx::detail {

class Schedule {
 public:
  struct Kernel {
    NodeId node;
    Phase phase;
    // On the device, and on the host.
    double seconds;
    double issuing;
    bool is_queued;
    bool is_waited_for;
    // From the end of the step before.
    double start = 0;
  };

  Schedule(const AnyGraph& joint, const StepOptions& options)
      : options_(&options),
        waits_(joint.annotations().waits),
        is_update_batched_(options.foreach || options.fused || joint.annotations().is_update_batched) {
    std::ranges::sort(waits_);
    if (options.device.kernels.fresh_byte_seconds > 0) growth_ = heap_growth(joint);
  }

  // Kernels are added in their order, each with the time that it takes alone.
  void add(AnyNode kernel, MetaTensors operands, double seconds) {
    const KernelConstants& constants = options_->device.kernels;
    Kernel added{kernel.id(), kernel.phase(),
                 seconds,     constants.issue_seconds,
                 seconds > 0, kernel.op().is_upper_bound(operands) || std::ranges::binary_search(waits_, kernel.id())};
    if (growth_)
      added.seconds += static_cast<double>((*growth_)[kernel]) * returned_share_of_heap * constants.fresh_byte_seconds;
    if (seconds == 0) added.issuing *= view_share;
    if (kernel.phase() == Phase::Optimizer) {
      if (is_update_batched_ && options_->device.kind == Device::CUDA) {
        const double launches = static_cast<double>(most_elements(operands)) / batched_elements;
        if (seconds > 0) added.seconds += (launches - 1) * constants.launch_seconds;
        added.issuing = constants.issue_seconds * batched_share;
        added.is_queued = false;
      }
      // Under ZeRO a rank updates only its share of each tensor.
      if (options_->zero.stage > 0) added.seconds /= static_cast<double>(options_->zero.ranks);
    }
    kernels_.push_back(added);
  }

  // The time of the second of two steps, which begins with the lead that the host has gained in the first.
  StepTime run() {
    run_step();
    return run_step();
  }

  [[nodiscard]] std::span<const Kernel> kernels() const { return kernels_; }

 private:
  // CUDA's driver blocks a launch while about this many wait.
  static constexpr std::size_t queue_length = 1024;
  // One launch of a `_foreach` kernel takes up to 320 chunks of 65,536 elements, from any tensors.
  static constexpr double batched_elements = 320.0 * 65'536;
  // Estimates of the host's time for a view, and for one tensor of a `_foreach` kernel, as shares of that for a kernel.
  static constexpr double view_share = 0.1;
  static constexpr double batched_share = 0.05;

  static double& part_of(StepTime& time, Phase phase) {
    switch (phase) {
      case Phase::Backward: return time.backward;
      case Phase::Recompute: return time.recompute;
      case Phase::Optimizer: return time.optimizer;
      default: return time.forward;
    }
  }

  StepTime run_step() {
    const auto batches = static_cast<double>(options_->accumulation);
    const double beginning = device_clock_;
    StepTime time;
    for (Kernel& kernel : kernels_) {
      host_clock_ += kernel.issuing;
      if (kernel.is_queued && ends_.size() >= queue_length)
        host_clock_ = std::max(host_clock_, ends_[ends_.size() - queue_length]);
      const double idle = std::max(host_clock_ - device_clock_, 0.0);
      kernel.start = device_clock_ + idle - beginning;
      device_clock_ += idle + kernel.seconds;
      if (kernel.is_queued) ends_.push_back(device_clock_);
      if (kernel.is_waited_for) host_clock_ = device_clock_;
      part_of(time, kernel.phase) += idle + kernel.seconds;
      time.idle += kernel.phase == Phase::Optimizer ? idle : batches * idle;
    }
    time.total = (batches * (time.forward + time.backward + time.recompute)) + time.optimizer;
    return time;
  }

  const StepOptions* options_;
  std::vector<NodeId> waits_;
  bool is_update_batched_;
  std::optional<NodeTable<Int>> growth_;
  std::vector<Kernel> kernels_;
  double host_clock_ = 0;
  double device_clock_ = 0;
  // Of the kernels that were queued.
  std::vector<double> ends_;
};

// `seconds_of` is given each call of `joint` and its operands.
Schedule schedule_of(const AnyGraph& joint, const StepOptions& options, const auto& seconds_of) {
  Schedule schedule(joint, options);
  std::vector<MetaTensor> operands;
  for (const AnyNode kernel : joint.nodes()) {
    if (!kernel.is_call()) continue;
    joint.gather_metadata(kernel.operands(), operands);
    schedule.add(kernel, operands, seconds_of(kernel, operands));
  }
  return schedule;
}

}  // namespace metafx::detail
