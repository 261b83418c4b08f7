#pragma once

#include <concepts>
#include <cstddef>
#include <iostream>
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

/// A `Clock` of CUDA events, which are kept for the next run.
template <StreamSource Stream>
class CudaEventClock {
 public:
  using Mark = cudaEvent_t;
  static constexpr Device device = Device::CUDA;

  CudaEventClock() = default;
  explicit CudaEventClock(Stream stream) : stream_(std::move(stream)) {}

  Mark mark() {
    if (used_ == pool_.size()) pool_.push_back(make_event());
    cudaEvent_t event = pool_[used_].get();
    detail::check_cuda(cudaEventRecord(event, static_cast<cudaStream_t>(stream_())), "cudaEventRecord");
    ++used_;
    return event;
  }

  static double seconds_between(Mark first, Mark second) {
    detail::check_cuda(cudaEventSynchronize(first), "cudaEventSynchronize");
    detail::check_cuda(cudaEventSynchronize(second), "cudaEventSynchronize");
    float milliseconds = 0;
    detail::check_cuda(cudaEventElapsedTime(&milliseconds, first, second), "cudaEventElapsedTime");
    return static_cast<double>(milliseconds) / 1e3;
  }

  void reset() { used_ = 0; }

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

  static Event make_event() {
    cudaEvent_t event = nullptr;
    detail::check_cuda(cudaEventCreate(&event), "cudaEventCreate");
    return Event(event);
  }

  Stream stream_{};
  std::vector<Event> pool_;
  std::size_t used_ = 0;
};

/// Times each call on a GPU, without waiting for any: `CudaTimer<TorchStream>`.
template <StreamSource Stream>
using CudaTimer = NodeTimer<CudaEventClock<Stream>>;

}  // namespace metafx
