#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/measure/memory_observer.hpp>
#include <mutex>
#include <vector>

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

/// A `MemoryGauge` of the bytes that LibTorch's tensors have asked for since it was made, on any thread. Gauges nest,
/// and each has its own peak. On the CPU they are the process's allocator while one lives. On a GPU they reset
/// LibTorch's own peaks.
class TensorGauge {
 public:
  explicit TensorGauge(Device kind = Device::CPU) : device_(detail::real_device(kind)), baseline_(all_bytes()) {
    const std::scoped_lock lock(mutex);
    if (is_only_one_on_cpu()) start_counting();
    living.push_back(this);
    reset_peak();
  }

  ~TensorGauge() {
    const std::scoped_lock lock(mutex);
    std::erase(living, this);
    if (is_only_one_on_cpu()) c10::SetCPUAllocator(usual_allocator);
  }
  TensorGauge(const TensorGauge&) = delete;
  TensorGauge& operator=(const TensorGauge&) = delete;

  [[nodiscard]] Int bytes() const { return all_bytes() - baseline_; }

  [[nodiscard]] Int peak_bytes() const {
    const std::scoped_lock lock(mutex);
    return std::max(earlier_peak_, allocator_peak()) - baseline_;
  }

  void reset_peak() const {
    const std::scoped_lock lock(mutex);
    for (const TensorGauge* other : living) {
      if (other->device_ == device_) other->earlier_peak_ = std::max(other->earlier_peak_, allocator_peak());
    }
    earlier_peak_ = 0;
    if (device_.is_cuda()) return at::getDeviceAllocator(device_.type())->resetPeakStats(device_.index());
    detail::CountingAllocator::peak_bytes = all_bytes();
  }

 private:
  static inline std::recursive_mutex mutex;
  static inline std::vector<const TensorGauge*> living;
  static inline c10::Allocator* usual_allocator = nullptr;

  // While this one is not among the living.
  [[nodiscard]] bool is_only_one_on_cpu() const {
    return device_.is_cpu() && std::ranges::none_of(living, [](const auto* other) { return other->device_.is_cpu(); });
  }

  static void start_counting() {
    static detail::CountingAllocator counting;
    usual_allocator = c10::GetCPUAllocator();
    c10::SetCPUAllocator(&counting);
    require<Error>(c10::GetCPUAllocator() == &counting,
                   "memory cannot be measured: the program has set a CPU allocator of higher priority");
  }

  [[nodiscard]] Int allocator_peak() const {
    return device_.is_cpu() ? detail::CountingAllocator::peak_bytes.load() : requested().peak;
  }

  [[nodiscard]] c10::CachingAllocator::Stat requested() const {
    return detail::gpu_statistics(device_).requested_bytes[0];
  }

  [[nodiscard]] Int all_bytes() const {
    return device_.is_cpu() ? detail::CountingAllocator::live_bytes.load() : requested().current;
  }

  at::Device device_;
  Int baseline_;
  // The allocator has one peak. This is what it had reached when another gauge reset it.
  mutable Int earlier_peak_ = 0;
};

/// Reads the memory of LibTorch's tensors around each call: `TensorMemory(Device::CUDA)`, or on the host by default.
using TensorMemory = MemoryObserver<TensorGauge>;

}  // namespace metafx
