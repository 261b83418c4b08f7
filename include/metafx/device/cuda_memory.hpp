#pragma once

#include <metafx/support/arithmetic.hpp>

namespace metafx {

/// What a step takes of a GPU, by a replay of the caching allocator.
struct CudaMemory {
  /// As `torch.cuda.max_memory_allocated`: rounded, and with the workspaces.
  Int allocated_bytes = 0;
  /// As `torch.cuda.max_memory_reserved`.
  Int reserved_bytes = 0;
  /// The workspaces of cuBLAS, for forward's thread and for backward's.
  Int workspace_bytes = 0;
  /// The device model's allowance, which comes on top of what is reserved.
  Int context_bytes = 0;
  /// Step after step the allocator runs short, and gives its cache back to the driver. That takes time, which is not
  /// modelled.
  bool frees_cache = false;

  friend constexpr bool operator==(const CudaMemory&, const CudaMemory&) = default;
};

namespace detail {

constexpr bool frees_cache(const auto& memory) { return memory.cuda && memory.cuda->frees_cache; }

}  // namespace detail
}  // namespace metafx
