#pragma once

#include <cuda_runtime_api.h>

namespace metafx::testing {

// Keeps the GPU busy for that many cycles.
cudaError_t launch_spin(long long cycles, cudaStream_t stream);

double flops_under_nvcc();

}  // namespace metafx::testing
