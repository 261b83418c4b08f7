#pragma once

#include <cuda_runtime_api.h>

#include <metafx/support/error.hpp>

namespace metafx {

/// A call of the CUDA Toolkit failed. The message names it.
class CudaError : public Error {
 public:
  using Error::Error;
};

namespace detail {

inline void check_cuda(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  // Or the next check of LibTorch's would find it.
  static_cast<void>(cudaGetLastError());
  fail<CudaError>(call, " failed: ", cudaGetErrorString(status));
}

}  // namespace detail
}  // namespace metafx
