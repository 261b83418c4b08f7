// The core as nvcc compiles it, beside a kernel for the tests to launch.

#include <metafx/cuda.hpp>

#include "kernels.hpp"

namespace metafx::testing {

__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

cudaError_t launch_spin(long long cycles, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(cycles);
  return cudaGetLastError();
}

double flops_under_nvcc() {
  Graph<> graph;
  const Value x = graph.placeholder("x", meta({8, 16}));
  graph.output({graph.call_function(ops::Linear{}, {x, graph.get_attr("weight", meta({4, 16}))})});
  return static_cast<double>(total_cost(graph).flops);
}

}  // namespace metafx::testing
