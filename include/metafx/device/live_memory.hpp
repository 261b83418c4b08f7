#pragma once

#include <algorithm>
#include <metafx/device/caching_allocator.hpp>
#include <metafx/device/device_model.hpp>
#include <optional>
#include <span>
#include <utility>

namespace metafx::detail {

// The memory of a device while a program runs: its tensors to the byte, and the blocks that the allocator gives them.
class LiveMemory {
 public:
  struct Peaks {
    Int allocated_bytes = 0;
    Int reserved_bytes = 0;
    bool has_freed_cache = false;
  };

  CachingAllocator::Address allocate(Int bytes) {
    bytes_ = checked_add(bytes_, bytes);
    peak_bytes_ = std::max(peak_bytes_, bytes_);
    return take_block(bytes);
  }

  void free(CachingAllocator::Address address, Int bytes) {
    bytes_ -= bytes;
    allocator_.free(address);
  }

  // A block that is no tensor, such as a library's workspace.
  CachingAllocator::Address take_block(Int bytes) {
    if (std::exchange(awaits_settings_, false))
      allocator_ = CachingAllocator(capacity_, allocator_settings_from_environment());
    const Int retries = allocator_.retries();
    std::optional<CachingAllocator::Address> address = allocator_.allocate(bytes, stream_);
    if (!address) {
      has_run_out_ = true;
      allocator_.lift_capacity();
      address = allocator_.allocate(bytes, stream_);
    }
    peaks_ = {std::max(peaks_.allocated_bytes, allocator_.allocated_bytes()),
              std::max(peaks_.reserved_bytes, allocator_.reserved_bytes()),
              peaks_.has_freed_cache || allocator_.retries() > retries};
    return address.value_or(0);
  }

  // A kernel takes these and gives them back.
  void use_scratch(std::span<const Int> blocks) {
    if (blocks.empty()) return;
    const CachingAllocator::Address address = take_block(blocks.front());
    use_scratch(blocks.subspan(1));
    allocator_.free(address);
  }

  // As on a GPU, the settings are read at the first block, so that the program may still set them.
  void follow_gpu(const AnyDevice& gpu) {
    awaits_settings_ = true;
    if (gpu.memory_bytes) capacity_ = *gpu.memory_bytes - gpu.context_bytes;
  }

  // A real program would have ended. This one has gone on, as if the device had no limit.
  [[nodiscard]] bool has_run_out() const { return has_run_out_; }

  // That which new blocks belong to. The default one is 0.
  [[nodiscard]] int stream() const { return stream_; }
  void set_stream(int stream) { stream_ = stream; }

  CachingAllocator& allocator() { return allocator_; }
  // The program can reset the allocator's peaks, but not these.
  [[nodiscard]] Int peak_bytes() const { return peak_bytes_; }
  // Those since the last call.
  Peaks take_peaks() { return std::exchange(peaks_, {allocator_.allocated_bytes(), allocator_.reserved_bytes()}); }

 private:
  CachingAllocator allocator_;
  int stream_ = 0;
  std::optional<Int> capacity_;
  bool awaits_settings_ = false;
  bool has_run_out_ = false;
  Int bytes_ = 0;
  Int peak_bytes_ = 0;
  Peaks peaks_;
};

}  // namespace metafx::detail
