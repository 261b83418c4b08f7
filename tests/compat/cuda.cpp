// The CUDA observers, as far as they work without a GPU.

#include <metafx/cuda.hpp>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace compat::gpu {
namespace {

using namespace metafx;

static_assert(Observer<CudaTimer<DefaultStream>, MetaTensor> && Observer<CuptiActivity, MetaTensor>);
static_assert(Observer<MemoryObserver<DriverGauge>, MetaTensor> && std::is_base_of_v<Error, CudaError>);

void observes() {
  const Graph graph = trace([](auto x) { return relu(x); }, meta_arg("x", {3}));
  const std::vector inputs{meta({3})};
  expect(Interpreter(MetaDomain{}, NvtxRanges{}).run(graph, inputs)[0].numel() == 3, "NvtxRanges");
  int devices = 0;
  const bool has_gpu = cudaGetDeviceCount(&devices) == cudaSuccess;
  expect(throws<CudaError>([] { return DriverGauge::bytes(); }) != has_gpu, "DriverGauge");
}

}  // namespace
}  // namespace compat::gpu

int main() { return compat::run(compat::gpu::observes); }
