#pragma once

// Measures the CPU's memory between kernels. It watches through RecordFunction, and shares no mechanism with capture.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/error.hpp>
#include <string_view>
#include <utility>

namespace metafx::detail {

class CountingAllocator final : public c10::Allocator {
 public:
  static inline std::atomic<Int> live_bytes = 0;

  // The size is kept in front of the block, since oneDNN frees through a raw pointer.
  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = static_cast<std::byte*>(c10::alloc_cpu(header + bytes));
    std::memcpy(block, &bytes, sizeof bytes);
    live_bytes += static_cast<Int>(bytes);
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

// While it lives, it is the process's CPU allocator. So there is one at a time, and it counts other threads' tensors
// too.
class PeakMeter {
 public:
  // `on_kernel` is given the name of each outermost operator that has a CPU kernel.
  explicit PeakMeter(std::function<void(std::string_view)> on_kernel = {}) : on_kernel_(std::move(on_kernel)) {
    PeakMeter* none = nullptr;
    require<Error>(active.compare_exchange_strong(none, this), "memory is being measured already");
    static CountingAllocator counting;
    c10::SetCPUAllocator(&counting);
    if (c10::GetCPUAllocator() != &counting) {
      active = nullptr;
      fail("memory cannot be measured: the program has set a CPU allocator of higher priority");
    }
    callback_ =
        at::addThreadLocalCallback(at::RecordFunctionCallback(&enter, &leave).scopes({at::RecordScope::FUNCTION}));
  }
  ~PeakMeter() {
    at::removeCallback(callback_);
    c10::SetCPUAllocator(usual_);
    active = nullptr;
  }

  PeakMeter(const PeakMeter&) = delete;
  PeakMeter& operator=(const PeakMeter&) = delete;

  // The most that was allocated since the start and still alive when a kernel ended.
  [[nodiscard]] Int peak_bytes() const { return peak_bytes_; }

 private:
  static inline std::atomic<PeakMeter*> active = nullptr;

  static bool is_kernel(const at::RecordFunction& call) {
    const auto name = call.operator_name();
    const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
    using enum c10::DispatchKey;
    return op && (op->hasKernelForDispatchKey(CPU) || op->hasKernelForDispatchKey(CompositeExplicitAutograd) ||
                  op->hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional));
  }

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    PeakMeter& meter = *active;
    if (meter.kernel_ != nullptr || !is_kernel(call)) return nullptr;
    meter.kernel_ = &call;
    if (meter.on_kernel_) meter.on_kernel_(call.name());
    return nullptr;
  }

  static void leave(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    PeakMeter& meter = *active;
    if (meter.kernel_ != &call) return;
    meter.kernel_ = nullptr;
    meter.peak_bytes_ = std::max(meter.peak_bytes_, CountingAllocator::live_bytes - meter.baseline_);
  }

  std::function<void(std::string_view)> on_kernel_;
  c10::Allocator* usual_ = c10::GetCPUAllocator();
  Int baseline_ = CountingAllocator::live_bytes;
  Int peak_bytes_ = 0;
  const at::RecordFunction* kernel_ = nullptr;
  at::CallbackHandle callback_ = 0;
};

}  // namespace metafx::detail
