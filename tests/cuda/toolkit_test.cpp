#include <functional>
#include <metafx/cuda.hpp>
#include <utility>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"
#include "kernels.hpp"
#include "nvtx_tool.hpp"

namespace metafx {
namespace {

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

// A linear layer launches two long kernels, and any other call a short one.
struct Spinning : MetaDomain<> {
  void call(AnyNode node, MetaTensors operands, std::vector<MetaTensor>& results) {
    MetaDomain::call(node, operands, results);
    const bool is_long = node.is<ops::Linear>();
    for (int i = 0; i < (is_long ? 2 : 1); ++i) {
      detail::check_cuda(testing::launch_spin(is_long ? 20'000'000 : 1, nullptr), "spin");
    }
  }
};

// Writes each call's op between NVTX's pushes and pops.
struct Logging : MetaDomain<> {
  void call(AnyNode node, MetaTensors operands, std::vector<MetaTensor>& results) {
    MetaDomain::call(node, operands, results);
    testing::nvtx_log() += node.op().name();
  }
};

struct Failing : MetaDomain<> {
  static void call(AnyNode /*node*/, MetaTensors /*operands*/, std::vector<MetaTensor>& /*results*/) {
    detail::fail("no kernel");
  }
};

template <class... Observers>
void spin(const AnyGraph& graph, Observers&... observers) {
  Interpreter(Spinning(), std::ref(observers)...).run(graph, detail::input_metadata(graph));
}

// NVTX looks for a tool once, at its first call, which may be in any test.
[[maybe_unused]] const bool is_tool_installed = testing::install_nvtx_tool();

TEST_CASE("the core gives the same under nvcc") { CHECK(testing::flops_under_nvcc() == 2 * 8 * 16 * 4); }

TEST_CASE("an NVTX range is named by module and node, and holds its call") {
  const Graph graph = testing::perceptron();
  testing::nvtx_log().clear();
  NvtxRanges ranges;
  Interpreter(Logging(), std::ref(ranges)).run(graph, detail::input_metadata(graph));
  CHECK(testing::nvtx_log() == "[fc1: fc1|linear][relu|relu][fc2: fc2|linear]");
}

TEST_CASE("an NVTX range ends with its call, and is never nested in another") {
  const Graph graph = testing::perceptron();
  testing::nvtx_log().clear();
  NvtxRanges ranges;
  ranges.before(testing::named(graph, "fc1"));
  ranges.before(testing::named(graph, "relu"));
  ranges.after(testing::named(graph, "relu"), MetaTensors());
  CHECK(testing::nvtx_log() == "[fc1: fc1|][relu|]");
}

TEST_CASE("the NVTX range of a call that throws is closed once, by the next run or with the observer") {
  const Graph graph = testing::perceptron();
  testing::nvtx_log().clear();
  {
    NvtxRanges ranges;
    for (int run = 0; run < 2; ++run) {
      CHECK_THROWS_WITH(Interpreter(Failing(), std::ref(ranges)).run(graph, detail::input_metadata(graph)),
                        says("no kernel"));
    }
    const NvtxRanges moved(std::move(ranges));
  }
  CHECK(testing::nvtx_log() == "[fc1: fc1|][fc1: fc1|]");
}

TEST_CASE("without a GPU, each observer names the call that failed") {
  if (has_gpu()) SKIP("there is a GPU");
  CHECK_THROWS_WITH(CudaEventClock<DefaultStream>().mark(), says("cudaGetDevice failed: "));
  CHECK_THROWS_WITH(DriverGauge::bytes(), says("cudaMemGetInfo failed: "));
  for (int attempt = 0; attempt < 2; ++attempt)
    CHECK_THROWS_WITH(CuptiActivity(), says("cudaDeviceSynchronize failed: "));
}

TEST_CASE("events time the device without waiting for it, and are used again", "[gpu]") {
  if (!has_gpu()) SKIP("there is no GPU");
  const Graph graph = testing::perceptron();
  CudaTimer<DefaultStream> timer;
  for (int run = 0; run < 2; ++run) {
    spin(graph, timer);
    if (run > 0) CHECK(cudaStreamQuery(nullptr) == cudaErrorNotReady);
    const std::vector<NodeTime> times = timer.take();
    REQUIRE(times.size() == 3);
    CHECK(times[2].seconds > 10 * times[1].seconds);
  }
  CudaEventClock<DefaultStream> clock;
  const auto* first = clock.mark();
  clock.reset();
  CHECK(clock.mark() == first);
}

TEST_CASE("CUPTI tells which kernels each node launched", "[gpu]") {
  if (!has_gpu()) SKIP("there is no GPU");
  const Graph graph = testing::perceptron();
  CuptiActivity activity;
  CHECK_THROWS_WITH(CuptiActivity(), says("already"));
  NvtxRanges ranges;
  MemoryObserver<DriverGauge> memory;
  spin(graph, ranges, activity, memory);
  std::vector<std::string_view> causes;
  for (const Launch& launch : activity.take()) {
    CHECK_THAT(launch.name, says("spin"));
    causes.push_back(graph.node(launch.node).name());
  }
  CHECK(detail::join(causes, " ") == "fc1 fc1 relu fc2 fc2");
  CHECK(memory.take().at(0).after > 0);
}

}  // namespace
}  // namespace metafx
