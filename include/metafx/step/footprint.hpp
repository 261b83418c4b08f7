#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/device/caching_allocator.hpp>
#include <metafx/device/cuda_memory.hpp>
#include <metafx/step/memory_use.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace metafx::detail {

// Tells whether steps like one fit an amount of memory. On the CPU that is a matter of the peak with
// scratch space. On a GPU the context, the workspaces and what the allocator cannot use must fit too.
class Footprint {
 public:
  Footprint(const MemoryUse& use, const StepOptions& options)
      : context_bytes_(options.device.context_bytes),
        is_cuda_(options.device.kind == Device::CUDA),
        settings_(options.allocator) {
    const std::vector<Int> live = use.live_bytes();
    for (std::size_t position = 0; position < live.size(); ++position) {
      const bool is_first_call = use.nodes[position].is_call() && !use.nodes[peak_position_].is_call();
      if (live[position] > peak_bytes_ || (live[position] == peak_bytes_ && is_first_call)) peak_position_ = position;
      peak_bytes_ = std::max(peak_bytes_, live[position]);
    }
    for (const Int bytes : use.with_scratch(live)) allocated_bytes_ = std::max(allocated_bytes_, bytes);
    if (!is_cuda_) return;
    for (const Allocation& block : use.allocations) add_events(block);
    std::ranges::sort(events_, {},
                      [](const Event& event) { return std::tie(event.position, event.frees, event.block); });
  }

  // The peak of the tensors alone.
  [[nodiscard]] Int peak_bytes() const { return peak_bytes_; }

  // The first call at which that is reached.
  [[nodiscard]] std::size_t peak_position() const { return peak_position_; }

  // With the kernels' scratch space.
  [[nodiscard]] Int allocated_bytes() const { return allocated_bytes_; }

  // What is needed besides those, at the least.
  [[nodiscard]] Int overhead_bytes() const { return context_bytes_ + workspace_bytes_; }

  // A step that has to free its cache again and again is slow, and one unlucky order of blocks from running out.
  [[nodiscard]] bool fits(Int capacity) const {
    if (!is_cuda_) return capacity - context_bytes_ >= allocated_bytes_;
    const std::optional<CudaMemory> within = replay_if_it_may_fit(capacity);
    return within && !within->frees_cache;
  }

  [[nodiscard]] std::optional<CudaMemory> replay_if_it_may_fit(Int capacity) const {
    return capacity - context_bytes_ >= allocated_bytes_ ? replay(capacity) : std::nullopt;
  }

  // The least capacity that fits, on a GPU to within a thousandth.
  [[nodiscard]] Int least_capacity() const {
    const std::optional<CudaMemory> unlimited = replay();
    Int enough = (unlimited ? unlimited->reserved_bytes : allocated_bytes_) + context_bytes_;
    for (Int too_little = allocated_bytes_; unlimited && enough - too_little > 1 + (enough / 1000);) {
      const Int middle = too_little + ((enough - too_little) / 2);
      if (fits(middle)) {
        enough = middle;
      } else {
        too_little = middle;
      }
    }
    return enough;
  }

  // Each step meets the blocks that the one before has left, so a job may run out of memory only in its fifth. Once a
  // step has asked nothing of the driver, all later ones are like it. Nothing on the CPU, or if the allocator runs out
  // of `capacity`.
  [[nodiscard]] std::optional<CudaMemory> replay(std::optional<Int> capacity = {}) const {
    if (!is_cuda_) return std::nullopt;
    CachingAllocator allocator(capacity ? std::optional(*capacity - context_bytes_) : std::nullopt, settings_);
    Addresses addresses(blocks_.size());
    const auto dealings = [&] { return std::pair(allocator.reserved_bytes(), allocator.retries()); };
    bool has_settled = false;
    for (int step = 0; step < most_steps && !has_settled; ++step) {
      const auto before = dealings();
      if (!replay_step(allocator, addresses)) return std::nullopt;
      has_settled = dealings() == before;
    }
    return CudaMemory{allocator.peak_allocated_bytes(), allocator.peak_reserved_bytes(), workspace_bytes_,
                      context_bytes_, !has_settled && allocator.retries() > 0};
  }

 private:
  // By block.
  using Addresses = std::vector<std::optional<CachingAllocator::Address>>;

  static constexpr int most_steps = 8;

  struct Event {
    std::size_t position;
    bool frees;
    std::size_t block;
  };

  bool replay_step(CachingAllocator& allocator, Addresses& addresses) const {
    for (const auto& [position, frees, block] : events_) {
      auto& address = addresses[block];
      if (frees && address) {
        allocator.free(*address);
        address.reset();
      } else if (!frees && !address) {
        address = allocator.allocate(blocks_[block].bytes, blocks_[block].stream);
        if (!address) return false;
      }
    }
    return true;
  }

  void add_events(const Allocation& block) {
    events_.push_back({block.first, false, blocks_.size()});
    if (block.is_freed()) events_.push_back({block.last, true, blocks_.size()});
    if (block.purpose == Allocation::Purpose::Workspace) workspace_bytes_ += block.bytes;
    blocks_.push_back(block);
  }

  Int peak_bytes_ = 0;
  std::size_t peak_position_ = 0;
  Int allocated_bytes_ = 0;
  Int context_bytes_;
  Int workspace_bytes_ = 0;
  bool is_cuda_;
  AllocatorSettings settings_;
  std::vector<Allocation> blocks_;
  std::vector<Event> events_;
};

}  // namespace metafx::detail
