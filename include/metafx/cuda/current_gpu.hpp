#pragma once

#include <metafx/cuda/status.hpp>
#include <metafx/device/device_names.hpp>
#include <optional>
#include <string>

namespace metafx {

/// A model of the current CUDA device. If none ships under its name, its rates are left for `calibrate` to measure.
inline AnyDevice current_gpu() {
  int current = 0;
  detail::check_cuda(cudaGetDevice(&current), "cudaGetDevice");
  cudaDeviceProp properties{};
  detail::check_cuda(cudaGetDeviceProperties(&properties, current), "cudaGetDeviceProperties");
  const std::string name(static_cast<const char*>(properties.name));
  const std::optional<AnyDevice> known = device_named(name);
  AnyDevice gpu = known.value_or(Cuda{});
  if (!known) {
    gpu.name = name;
    gpu.compute_capability = (10 * properties.major) + properties.minor;
    gpu.estimate_details();
    gpu.fitted_on.clear();
  }
  gpu.memory_bytes = static_cast<Int>(properties.totalGlobalMem);
  gpu.processors = properties.multiProcessorCount;
  gpu.cache_bytes = properties.l2CacheSize;
  return gpu;
}

}  // namespace metafx
