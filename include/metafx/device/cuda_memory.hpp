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

  friend constexpr bool operator==(const CudaMemory&, const CudaMemory&) = default;
};

}  // namespace metafx
