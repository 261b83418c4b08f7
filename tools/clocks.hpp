#pragma once

#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/measure/node_timer.hpp>

#ifdef METAFX_HAS_CUDA
#include <metafx/cuda/event_clock.hpp>
#endif

namespace metafx::cli {

// Calls `measure` with the clock for that kind of device.
template <class Measure>
auto with_clock(Device device, const Measure& measure) {
  if (device == Device::CPU) return measure(HostClock{});
#ifdef METAFX_HAS_CUDA
  return measure(CudaEventClock<TorchStream>{});
#else
  detail::fail("kernels on a GPU cannot be timed, as this metafx was built without the CUDA Toolkit");
#endif
}

}  // namespace metafx::cli
