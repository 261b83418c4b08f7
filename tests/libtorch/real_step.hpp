#pragma once

// The truth that predictions are tested against: a real step, under a counting allocator.

#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <torch/torch.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

namespace metafx::testing {

class CountingAllocator : public c10::Allocator {
 public:
  static inline std::atomic<std::int64_t> live_bytes = 0;

  // The size is kept in front of the block, since oneDNN frees through a raw pointer.
  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = static_cast<std::int64_t*>(std::aligned_alloc(header, (bytes + (2 * header) - 1) / header * header));
    live_bytes += * block = static_cast<std::int64_t>(bytes);
    void* data = block + (header / sizeof(std::int64_t));
    return {data, data, &release, at::kCPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  static constexpr std::size_t header = 64;

  static void release(void* data) {
    std::int64_t* block = static_cast<std::int64_t*>(data) - (header / sizeof(std::int64_t));
    live_bytes -= *block;
    std::free(block);
  }
};

struct RealStep {
  // The outermost operators that have a CPU kernel, in order. The copy that autograd makes inside an in-place
  // operator is not among them.
  std::vector<std::string> kernels{};
  // The most bytes that the step had allocated when a kernel ended.
  std::int64_t peak_bytes = 0;
};

// It watches through RecordFunction, and so shares no mechanism with capture.
class StepMeter {
 public:
  template <class Step>
  static RealStep measure(Step step) {
    static CountingAllocator counting;
    const StepMeter meter(counting);
    step();
    return state().step;
  }

  StepMeter(const StepMeter&) = delete;
  StepMeter& operator=(const StepMeter&) = delete;

 private:
  struct State {
    RealStep step{};
    std::int64_t baseline = 0;
    const at::RecordFunction* kernel = nullptr;
  };

  explicit StepMeter(CountingAllocator& counting)
      : callback_(at::addThreadLocalCallback(
            at::RecordFunctionCallback(&enter, &leave).scopes({at::RecordScope::FUNCTION}))) {
    state() = {.baseline = CountingAllocator::live_bytes};
    c10::SetCPUAllocator(&counting, 1);
  }
  ~StepMeter() {
    c10::SetCPUAllocator(usual_, 1);
    at::removeCallback(callback_);
  }

  static State& state() {
    static State shared;
    return shared;
  }

  static bool is_kernel(const at::RecordFunction& call) {
    const auto name = call.operator_name();
    const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
    using enum c10::DispatchKey;
    return op && (op->hasKernelForDispatchKey(CPU) || op->hasKernelForDispatchKey(CompositeExplicitAutograd) ||
                  op->hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional));
  }

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    if (state().kernel == nullptr && is_kernel(call)) {
      state().kernel = &call;
      state().step.kernels.push_back(std::string(call.name()).substr(sizeof("aten::") - 1));
    }
    return nullptr;
  }

  static void leave(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    if (state().kernel != &call) return;
    state().kernel = nullptr;
    state().step.peak_bytes = std::max(state().step.peak_bytes, CountingAllocator::live_bytes - state().baseline);
  }

  c10::Allocator* usual_ = c10::GetCPUAllocator();
  at::CallbackHandle callback_;
};

}  // namespace metafx::testing
