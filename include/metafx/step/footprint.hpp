#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/analysis/liveness.hpp>
#include <metafx/device/caching_allocator.hpp>
#include <metafx/device/cuda_choice.hpp>
#include <metafx/device/cuda_memory.hpp>
#include <metafx/step/scratch_space.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <tuple>
#include <vector>

namespace metafx::detail {

// Tells whether steps like one joint graph fit an amount of memory. On the CPU that is a matter of the peak with
// scratch space. On a GPU the context, the workspaces and what the allocator cannot use must fit too.
class Footprint {
 public:
  Footprint(const AnyGraph& joint, const Liveness& liveness, const StepOptions& options)
      : peak_bytes_(liveness.peak_bytes()),
        allocated_bytes_(peak_bytes_),
        context_bytes_(options.device.context_bytes),
        is_cuda_(options.device.kind == Device::CUDA),
        settings_(options.allocator) {
    const std::vector<KernelScratch> scratch = scratch_space(joint, options.device);
    for (const KernelScratch& of : scratch)
      allocated_bytes_ =
          std::max(allocated_bytes_, checked_add(liveness.live_bytes(joint.node(of.kernel)), of.bytes()));
    if (!is_cuda_) return;
    std::vector<std::size_t> positions(joint.id_limit());
    std::size_t position = 0;
    for (const AnyNode node : joint.all_nodes()) positions[to_index(node.id())] = position++;
    for (const Lifetime& life : liveness.lifetimes()) add_storage(joint, life, positions);
    add_workspaces(joint, options.device);
    for (const KernelScratch& of : scratch) {
      for (const Int bytes : of.blocks) add_block(bytes, of.position, of.position);
    }
    std::ranges::sort(events_, {},
                      [](const Event& event) { return std::tie(event.position, event.frees, event.block); });
  }

  // The peak of the tensors alone.
  [[nodiscard]] Int peak_bytes() const { return peak_bytes_; }

  // With the kernels' scratch space.
  [[nodiscard]] Int allocated_bytes() const { return allocated_bytes_; }

  // What is needed besides those, at the least.
  [[nodiscard]] Int overhead_bytes() const { return context_bytes_ + workspace_bytes_; }

  [[nodiscard]] bool fits(Int capacity) const {
    return capacity - context_bytes_ >= allocated_bytes_ && (!is_cuda_ || replay(capacity));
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

  // Replays the first two steps, as the second meets the blocks that the first has left. Nothing on the CPU, or if
  // the allocator runs out of `capacity`.
  [[nodiscard]] std::optional<CudaMemory> replay(std::optional<Int> capacity = {}) const {
    if (!is_cuda_) return std::nullopt;
    CachingAllocator allocator(capacity ? std::optional(*capacity - context_bytes_) : std::nullopt, settings_);
    std::vector<std::optional<CachingAllocator::Address>> addresses(sizes_.size());
    for (int step = 0; step < 2; ++step) {
      for (const auto& [position, frees, block] : events_) {
        auto& address = addresses[block];
        if (frees && address) {
          allocator.free(*address);
          address.reset();
        } else if (!frees && !address) {
          address = allocator.allocate(sizes_[block]);
          if (!address) return std::nullopt;
        }
      }
    }
    return CudaMemory{allocator.peak_allocated_bytes(), allocator.peak_reserved_bytes(), workspace_bytes_,
                      context_bytes_};
  }

 private:
  struct Event {
    std::size_t position;
    bool frees;
    std::size_t block;
  };

  void add_block(Int bytes, std::size_t first, std::optional<std::size_t> last = {}) {
    events_.push_back({first, false, sizes_.size()});
    if (last) events_.push_back({*last, true, sizes_.size()});
    sizes_.push_back(bytes);
  }

  // The model is there first. An optimizer makes its state, and backward the gradients to add to, when it needs them.
  void add_storage(const AnyGraph& joint, const Lifetime& life, const std::vector<std::size_t>& positions) {
    if (life.bytes == 0) return;
    if (life.value.node == NodeId::None) return add_block(life.bytes, 0);
    const AnyNode maker = joint.node(life.value.node);
    const bool comes_or_goes = life.first > 0 || life.last + 1 < joint.size();
    if (!maker.role() || comes_or_goes) return add_block(life.bytes, life.first, life.last);
    const bool is_made_late = maker.role() == Role::OptimizerState || maker.role() == Role::Gradient;
    const bool waits = is_made_late && !maker.uses().empty();
    add_block(life.bytes, waits ? positions[to_index(maker.uses().front().user)] : 0);
  }

  // Each thread gets one at its first matrix product, and keeps it.
  void add_workspaces(const AnyGraph& joint, const AnyDevice& device) {
    const Int bytes = cublas_workspace_bytes(device.compute_capability);
    bool in_forward = false;
    bool in_backward = false;
    std::size_t position = 0;
    for (const AnyNode node : joint.all_nodes()) {
      bool& has_one = node.phase() == Phase::Forward || node.phase() == Phase::Loss ? in_forward : in_backward;
      if (!has_one && runs_in_cublas(node.op())) {
        has_one = true;
        workspace_bytes_ += bytes;
        add_block(bytes, position);
      }
      ++position;
    }
  }

  Int peak_bytes_;
  Int allocated_bytes_;
  Int context_bytes_;
  Int workspace_bytes_ = 0;
  bool is_cuda_;
  AllocatorSettings settings_;
  std::vector<Int> sizes_;
  std::vector<Event> events_;
};

}  // namespace metafx::detail
