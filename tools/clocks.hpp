#pragma once

#include <metafx/device/device_model.hpp>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/measure/node_timer.hpp>

#ifdef METAFX_HAS_CUDA
#include <metafx/cuda/current_gpu.hpp>
#include <metafx/cuda/event_clock.hpp>
#endif

namespace metafx::cli {

inline constexpr auto lacks_toolkit =
    "kernels on a GPU cannot be timed, as this metafx was built without the CUDA Toolkit";

inline AnyDevice device_at_hand(Device kind) {
  if (kind == Device::CPU) return Cpu{};
#ifdef METAFX_HAS_CUDA
  return current_gpu();
#else
  detail::fail(lacks_toolkit);
#endif
}

// Calls `measure` with the clock for that kind of device.
template <class Measure>
auto with_clock(Device device, const Measure& measure) {
  if (device == Device::CPU) return measure(HostClock{});
#ifdef METAFX_HAS_CUDA
  return measure(CudaEventClock<TorchStream>{});
#else
  detail::fail(lacks_toolkit);
#endif
}

}  // namespace metafx::cli
