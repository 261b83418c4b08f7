#pragma once

// Measures memory between the kernels of a real step. It watches through RecordFunction, and shares no mechanism with
// capture.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/measure/tensor_gauge.hpp>
#include <string_view>
#include <utility>

namespace metafx::detail {

// The name under which a collective is recorded.
inline constexpr const char* collective_scope = "metafx::collective";

// There is one at a time.
class PeakMeter {
 public:
  // `on_kernel` is given the name of each outermost operator that has a kernel for the device.
  explicit PeakMeter(std::function<void(std::string_view)> on_kernel = {}, Device device = Device::CPU)
      : on_kernel_(std::move(on_kernel)),
        memory_(device),
        key_(device == Device::CPU ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA) {
    PeakMeter* none = nullptr;
    require<Error>(active.compare_exchange_strong(none, this), "memory is being measured already");
    callback_ =
        at::addThreadLocalCallback(at::RecordFunctionCallback(&enter, &leave).scopes({at::RecordScope::FUNCTION}));
  }

  ~PeakMeter() {
    at::removeCallback(callback_);
    active = nullptr;
  }
  PeakMeter(const PeakMeter&) = delete;
  PeakMeter& operator=(const PeakMeter&) = delete;

  // What has been allocated since the start and is still alive, and the most of that when a kernel ended.
  [[nodiscard]] Int bytes() const { return memory_.bytes(); }
  [[nodiscard]] Int peak_bytes() const { return peak_bytes_; }
  // The most at any time.
  [[nodiscard]] Int allocated_bytes() const { return memory_.peak_bytes(); }

 private:
  static inline std::atomic<PeakMeter*> active = nullptr;

  [[nodiscard]] bool is_kernel(const at::RecordFunction& call) const {
    if (std::string_view(call.name()) == collective_scope) return true;
    const auto name = call.operator_name();
    const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
    using enum c10::DispatchKey;
    const auto lock = lock_kernel_tables();
    return op && (op->hasKernelForDispatchKey(key_) || op->hasKernelForDispatchKey(CompositeExplicitAutograd) ||
                  op->hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional));
  }

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    PeakMeter& meter = *active;
    if (meter.kernel_ != nullptr || !meter.is_kernel(call)) return nullptr;
    meter.kernel_ = &call;
    if (meter.on_kernel_) meter.on_kernel_(call.name());
    return nullptr;
  }

  static void leave(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    PeakMeter& meter = *active;
    if (meter.kernel_ != &call) return;
    meter.kernel_ = nullptr;
    meter.peak_bytes_ = std::max(meter.peak_bytes_, meter.bytes());
  }

  std::function<void(std::string_view)> on_kernel_;
  TensorGauge memory_;
  c10::DispatchKey key_;
  Int peak_bytes_ = 0;
  const at::RecordFunction* kernel_ = nullptr;
  at::CallbackHandle callback_ = 0;
};

}  // namespace metafx::detail
