#pragma once

#include <cstddef>
#include <metafx/cuda/status.hpp>
#include <metafx/measure/memory_observer.hpp>

namespace metafx {

/// A `MemoryGauge` of all that is in use on the current GPU, as the driver sees it: with caches, contexts and other
/// processes. It knows no peak between two readings. `TensorGauge` tells what tensors take.
struct DriverGauge {
  static Int bytes() {
    std::size_t unused = 0;
    std::size_t total = 0;
    detail::check_cuda(cudaMemGetInfo(&unused, &total), "cudaMemGetInfo");
    return static_cast<Int>(total - unused);
  }
  static Int peak_bytes() { return bytes(); }
  static void reset_peak() {}
};

}  // namespace metafx
