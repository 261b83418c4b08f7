#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/libtorch/measure/benchmark.hpp>
#include <metafx/measure/calibration.hpp>
#include <utility>
#include <vector>

namespace metafx {

/// Times a fixed set of kernels on the device at hand, and returns `options.device` with its constants fitted to them.
/// A CPU's rates are measured too, for LibTorch's present number of threads. For a GPU, pass `current_gpu()` and a
/// `CudaEventClock<TorchStream>`.
template <Clock C = HostClock>
Calibration calibrate(BenchmarkOptions options = {}, C clock = {}) {
  AnyDevice device = options.device;
  if (device.kind == Device::CPU) {
    device.processors = at::get_num_threads();
    device.fitted_on.clear();
  }
  const detail::AnyStep step = detail::record_graph_step(detail::CalibrationLayers(device).take(), OpTable::of<>(),
                                                         {.device = device, .loss = Loss::Sum});
  // A machine's speed drifts, so each kernel is timed in several rounds that lie apart.
  std::vector<Benchmark> rounds(3);
  options.seconds /= static_cast<double>(rounds.size());
  options.rotation_bytes = std::min(options.rotation_bytes, 2 * device.cache_bytes);
  for (Benchmark& round : rounds) round = detail::time_kernels(step.joint, options, clock);
  return detail::calibrated(std::move(device), rounds);
}

}  // namespace metafx
