#pragma once

#include <cupti.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <metafx/cuda/status.hpp>
#include <metafx/measure/launches.hpp>
#include <metafx/measure/node_timer.hpp>
#include <mutex>
#include <new>
#include <string>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

inline void check_cupti(CUptiResult status, const char* call) {
  if (status == CUPTI_SUCCESS) return;
  const char* text = nullptr;
  fail<CudaError>(call, " failed: ", cuptiGetResultString(status, &text) == CUPTI_SUCCESS ? text : "an unknown error");
}

// CUPTI has one pair of callbacks for the process, and calls them from a thread of its own.
class CuptiRecords {
 public:
  static inline std::atomic<bool> is_taken = false;

  static void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) noexcept {
    *buffer = new (std::nothrow) std::uint8_t[buffer_bytes];
    *size = *buffer != nullptr ? buffer_bytes : 0;
    *most_records = 0;  // as many as fit
  }

  // Nothing may be thrown into CUPTI, so `take` throws it.
  static void CUPTIAPI read_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t /*size*/,
                                   std::size_t filled) noexcept {
    try {
      const std::scoped_lock lock(mutex);
      read_records(buffer, filled);
      std::size_t dropped = 0;
      check_cupti(cuptiActivityGetNumDroppedRecords(context, stream, &dropped), "cuptiActivityGetNumDroppedRecords");
      if (dropped > 0) has_lost = true;
    } catch (...) {
      has_lost = true;
    }
    delete[] buffer;
  }

  static std::vector<Launch> take() {
    const std::scoped_lock lock(mutex);
    std::vector<Launch> launches = log.take();
    require<CudaError>(!has_lost.exchange(false), "CUPTI has lost some of its records");
    return launches;
  }

 private:
  static constexpr std::size_t buffer_bytes = std::size_t{8} << 20U;

  static void read_records(std::uint8_t* buffer, std::size_t filled) {
    CUpti_Activity* record = nullptr;
    while (true) {
      const CUptiResult status = cuptiActivityGetNextRecord(buffer, filled, &record);
      // The second marks a record that was not finished, as the last one of a buffer may be.
      if (status == CUPTI_ERROR_MAX_LIMIT_REACHED || status == CUPTI_ERROR_INVALID_KIND) return;
      check_cupti(status, "cuptiActivityGetNextRecord");
      read(*record);
    }
  }

  template <class Record>
  static const Record& as(const CUpti_Activity& record) {
    return reinterpret_cast<const Record&>(record);
  }

  template <class Record>
  static void note(const Record& record, const char* name) {
    log.note_activity(record.correlationId, name != nullptr ? name : "kernel", record.start, record.end);
  }

  // Later versions of these records add fields only after those that are read here.
  static void read(const CUpti_Activity& record) {
    if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      note(as<CUpti_ActivityKernel9>(record), as<CUpti_ActivityKernel9>(record).name);
    }
    if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY) note(as<CUpti_ActivityMemcpy5>(record), "memcpy");
    if (record.kind == CUPTI_ACTIVITY_KIND_MEMSET) note(as<CUpti_ActivityMemset4>(record), "memset");
    if (record.kind != CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) return;
    const auto& cause = as<CUpti_ActivityExternalCorrelation>(record);
    if (cause.externalKind == CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2) {
      log.note_cause(cause.correlationId, static_cast<NodeId>(cause.externalId));
    }
  }

  static inline std::mutex mutex;
  static inline LaunchLog log;
  static inline std::atomic<bool> has_lost = false;
};

}  // namespace detail

/// An observer that asks CUPTI which kernels each call launched, and how long they ran. A process can have one at a
/// time, and no other profiler beside it.
class CuptiActivity {
 public:
  CuptiActivity() {
    require<CudaError>(!detail::CuptiRecords::is_taken.exchange(true), "there is a CuptiActivity already");
    try {
      detail::check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
      detail::check_cupti(
          cuptiActivityRegisterCallbacks(&detail::CuptiRecords::lend_buffer, &detail::CuptiRecords::read_buffer),
          "cuptiActivityRegisterCallbacks");
      for (; enabled_ < kinds.size(); ++enabled_)
        detail::check_cupti(cuptiActivityEnable(kinds[enabled_]), "cuptiActivityEnable");
    } catch (...) {
      stop();
      throw;
    }
  }
  ~CuptiActivity() { stop(); }
  CuptiActivity(const CuptiActivity&) = delete;
  CuptiActivity& operator=(const CuptiActivity&) = delete;

  void before(AnyNode node) {
    leave();  // a call that threw
    if (!detail::does_work(node)) return;
    detail::check_cupti(
        cuptiActivityPushExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2, detail::to_index(node.id())),
        "cuptiActivityPushExternalCorrelationId");
    is_inside_ = true;
  }

  void after(AnyNode /*node*/, const auto& /*results*/) { leave(); }

  /// A `Launch` for each kernel, copy and fill so far, under its mangled name. They are in the order in which they
  /// began, and those without times come last. It waits for the device.
  std::vector<Launch> take() {
    leave();
    detail::check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    detail::check_cupti(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "cuptiActivityFlushAll");
    return detail::CuptiRecords::take();
  }

 private:
  // The records of the runtime and the driver are not read, but there are no correlations without them.
  static constexpr std::array kinds{
      CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
      CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

  void leave() {
    if (!std::exchange(is_inside_, false)) return;
    std::uint64_t id = 0;
    detail::check_cupti(cuptiActivityPopExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2, &id),
                        "cuptiActivityPopExternalCorrelationId");
  }

  // What was not taken must not reach the next observer.
  void stop() noexcept {
    try {
      const bool has_recorded = enabled_ > 0;
      while (enabled_ > 0) detail::check_cupti(cuptiActivityDisable(kinds[--enabled_]), "cuptiActivityDisable");
      if (has_recorded) take();
    } catch (const std::exception& error) {
      std::cerr << "metafx: " << error.what() << '\n';
    }
    detail::CuptiRecords::is_taken = false;
  }

  std::size_t enabled_ = 0;
  bool is_inside_ = false;
};

}  // namespace metafx
