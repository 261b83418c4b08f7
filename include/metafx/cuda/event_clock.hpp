#pragma once

#include <concepts>
#include <cstddef>
#include <iostream>
#include <map>
#include <memory>
#include <metafx/cuda/status.hpp>
#include <metafx/measure/node_timer.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

/// Gives the `cudaStream_t` on which work is being launched now. For LibTorch that is `TorchStream`.
template <class S>
concept StreamSource = requires(const S& source) {
  { source() } -> std::convertible_to<void*>;
};

/// CUDA's default stream.
struct DefaultStream {
  cudaStream_t operator()() const { return nullptr; }
};

/// A `Clock` of CUDA events, which are kept for the next run. The stream must be one of the current device.
template <StreamSource Stream>
class CudaEventClock {
 public:
  using Mark = cudaEvent_t;
  static constexpr Device device = Device::CUDA;

  CudaEventClock() = default;
  explicit CudaEventClock(Stream stream) : stream_(std::move(stream)) {}

  Mark mark() {
    int current = 0;
    detail::check_cuda(cudaGetDevice(&current), "cudaGetDevice");
    auto& [events, used] = pools_[current];
    if (used == events.size()) events.push_back(make_event());
    cudaEvent_t event = events[used].get();
    detail::check_cuda(cudaEventRecord(event, static_cast<cudaStream_t>(stream_())), "cudaEventRecord");
    ++used;
    return event;
  }

  static double seconds_between(Mark first, Mark second) {
    detail::check_cuda(cudaEventSynchronize(first), "cudaEventSynchronize");
    detail::check_cuda(cudaEventSynchronize(second), "cudaEventSynchronize");
    float milliseconds = 0;
    detail::check_cuda(cudaEventElapsedTime(&milliseconds, first, second), "cudaEventElapsedTime");
    return static_cast<double>(milliseconds) / 1e3;
  }

  void reset() {
    for (auto& [ordinal, pool] : pools_) pool.used = 0;
  }

 private:
  // A destructor cannot throw. At the program's exit, CUDA may have gone first.
  struct Destroy {
    void operator()(cudaEvent_t event) const {
      const cudaError_t status = cudaEventDestroy(event);
      if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
      std::cerr << "metafx: cudaEventDestroy failed: " << cudaGetErrorString(status) << '\n';
    }
  };
  using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Destroy>;

  struct Pool {
    std::vector<Event> events;
    std::size_t used = 0;
  };

  static Event make_event() {
    cudaEvent_t event = nullptr;
    detail::check_cuda(cudaEventCreate(&event), "cudaEventCreate");
    return Event(event);
  }

  Stream stream_{};
  // An event can be recorded only on the device on which it was made.
  std::map<int, Pool> pools_;
};

/// Times each call on a GPU with pooled events, and waits for the GPU only in `take()`: `CudaTimer<TorchStream>`.
template <StreamSource Stream>
using CudaTimer = NodeTimer<CudaEventClock<Stream>>;

}  // namespace metafx
