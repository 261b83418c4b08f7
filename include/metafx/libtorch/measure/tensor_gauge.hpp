#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/measure/memory_observer.hpp>

namespace metafx {

namespace detail {

class CountingAllocator final : public c10::Allocator {
 public:
  static inline std::atomic<Int> live_bytes = 0;
  static inline std::atomic<Int> peak_bytes = 0;

  // The size is kept in front of the block, since oneDNN frees through a raw pointer.
  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = static_cast<std::byte*>(c10::alloc_cpu(header + bytes));
    std::memcpy(block, &bytes, sizeof bytes);
    const Int live = live_bytes += static_cast<Int>(bytes);
    for (Int peak = peak_bytes; peak < live && !peak_bytes.compare_exchange_weak(peak, live);) {
    }
    return {block + header, block + header, &release, at::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  static constexpr std::size_t header = 64;

  static void release(void* data) {
    std::byte* block = static_cast<std::byte*>(data) - header;
    std::size_t bytes = 0;
    std::memcpy(&bytes, block, sizeof bytes);
    live_bytes -= static_cast<Int>(bytes);
    c10::free_cpu(block);
  }
};

inline c10::CachingDeviceAllocator::DeviceStats gpu_statistics(at::Device device) {
  return at::getDeviceAllocator(device.type())->getDeviceStats(device.index());
}

}  // namespace detail

/// A `MemoryGauge` of the bytes that LibTorch's tensors have asked for since it was made, on any thread. On the CPU it
/// is the process's allocator while it lives, so there is one at a time. On a GPU, `reset_peak` resets LibTorch's own
/// peaks.
class TensorGauge {
 public:
  explicit TensorGauge(Device kind = Device::CPU) : device_(detail::real_device(kind)), baseline_(all_bytes()) {
    if (!device_.is_cpu()) return;
    static detail::CountingAllocator counting;
    require<Error>(!is_counting.exchange(true), "memory is being measured already");
    c10::SetCPUAllocator(&counting);
    if (c10::GetCPUAllocator() == &counting) return;
    is_counting = false;
    detail::fail("memory cannot be measured: the program has set a CPU allocator of higher priority");
  }

  ~TensorGauge() {
    if (!device_.is_cpu()) return;
    c10::SetCPUAllocator(usual_);
    is_counting = false;
  }
  TensorGauge(const TensorGauge&) = delete;
  TensorGauge& operator=(const TensorGauge&) = delete;

  [[nodiscard]] Int bytes() const { return all_bytes() - baseline_; }

  [[nodiscard]] Int peak_bytes() const {
    return (device_.is_cpu() ? detail::CountingAllocator::peak_bytes.load() : requested().peak) - baseline_;
  }

  void reset_peak() const {
    if (device_.is_cuda()) return at::getDeviceAllocator(device_.type())->resetPeakStats(device_.index());
    detail::CountingAllocator::peak_bytes = all_bytes();
  }

 private:
  static inline std::atomic<bool> is_counting = false;

  [[nodiscard]] c10::CachingAllocator::Stat requested() const {
    return detail::gpu_statistics(device_).requested_bytes[0];
  }

  [[nodiscard]] Int all_bytes() const {
    return device_.is_cpu() ? detail::CountingAllocator::live_bytes.load() : requested().current;
  }

  at::Device device_;
  Int baseline_;
  c10::Allocator* usual_ = c10::GetCPUAllocator();
};

/// Reads the memory of LibTorch's tensors around each call: `TensorMemory(Device::CUDA)`, or on the host by default.
using TensorMemory = MemoryObserver<TensorGauge>;

}  // namespace metafx
