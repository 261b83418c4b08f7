// What needs LibTorch on a GPU. The aims for time are not checked but printed, as a test must not depend on speed.

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <iostream>
#include <metafx/cuda.hpp>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/resnet.hpp>

#include "checks.hpp"
#include "libtorch/plans.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

void need_gpu() {
  if (const auto cause = detail::why_no_gpu()) SKIP(*cause);
}

struct OnGpu {
  explicit OnGpu(Int width = 64, Int length = 64)
      : ids(at::randint(1000, {8, length}, at::kLong)),
        module(symbolic_trace(
            models::Gpt2(models::Gpt2Config{
                .vocabulary = 1000, .context = length, .width = width, .layers = 2, .heads = width / 64}),
            ids)) {
    module.to(at::kCUDA);
    ids = ids.to(at::kCUDA);
  }

  at::Tensor ids;
  GraphModule<> module;
};

TEST_CASE("without a GPU, a step on CUDA is refused with the cause") {
  if (!detail::why_no_gpu()) SKIP("there is a GPU");
  GraphModule module = symbolic_trace(torch::nn::Linear(2, 2), meta({1, 2}));
  CHECK_THROWS_WITH(run_step(module, {at::ones({1, 2})}, {.device = Cuda{}}), says("nothing can run on CUDA, as "));
  CHECK_THROWS_WITH(benchmark(module.graph(), {.device = Cuda{}}, CudaEventClock<TorchStream>()),
                    says("nothing can run on CUDA"));
}

TEST_CASE("a GPU saves the predicted bytes, and reaches the predicted peak", "[gpu]") {
  need_gpu();
  OnGpu gpt2(512, 512);
  for (const std::optional<DType> autocast : {std::optional<DType>(), std::optional(DType::BFloat16)}) {
    const StepOptions options{.device = Cuda{}, .autocast = autocast};
    run_step(gpt2.module, {gpt2.ids}, options);  // cuBLAS takes its workspaces
    const Measurement real = run_step(gpt2.module, {gpt2.ids}, options);
    const MemoryProfile predicted = profile(gpt2.module, options).memory;
    using Catch::Matchers::WithinRel;
    CHECK_THAT(static_cast<double>(real.saved_bytes), WithinRel(static_cast<double>(predicted.saved_bytes), 0.01));
    CHECK_THAT(static_cast<double>(real.peak_bytes), WithinRel(static_cast<double>(predicted.peak_bytes), 0.01));
  }
}

TEST_CASE("plans and checkpoints draw the same random numbers again on a GPU", "[gpu]") {
  need_gpu();
  OnGpu gpt2;
  const auto outcome = [&] { return testing::outcome(gpt2.module, [&] { return gpt2.module(gpt2.ids); }); };
  const testing::Tensors expected = outcome();
  Plan plan = testing::dropping(gpt2.module, [] { return true; }, {.device = Cuda{}});
  gpt2.module.apply_plan(plan);
  // Attention's backward adds atomically, so its last bits vary.
  CHECK(testing::close(outcome(), expected, 1e-3));
  plan.recomputation = Checkpoints{{{0, detail::calls_of(gpt2.module.graph()).size() - 1}}};
  gpt2.module.apply_plan(plan);
  CHECK(testing::close(outcome(), expected, 1e-3));
}

TEST_CASE("observers follow LibTorch's stream", "[gpu]") {
  need_gpu();
  OnGpu gpt2(1024, 1024);
  const c10::StreamGuard other(c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(gpt2.ids.device()));
  CHECK(TorchStream()() != nullptr);
  detail::wait_for(gpt2.ids.device());
  const KernelStep step(gpt2.module, {gpt2.ids}, {.device = Cuda{}});
  const auto seconds_of = [&](auto&... observers) {
    const HostClock::Mark start = HostClock::mark();
    step.run(observers...);
    detail::wait_for(gpt2.ids.device());
    return HostClock::seconds_between(start, HostClock::mark());
  };
  CudaTimer<TorchStream> timer;
  seconds_of(timer);
  timer.take();
  const double plain = seconds_of();
  const double timed = seconds_of(timer);
  double sum = 0;
  for (const NodeTime& time : timer.take()) sum += time.seconds;
  std::cout << "events add " << 100 * ((timed / plain) - 1) << "% (aim: under 3%), and the nodes add up to "
            << 100 * sum / plain << "% of the step (aim: 95% to 105%)\n";

  CuptiActivity activity;
  TensorMemory memory(Device::CUDA);
  step.run(activity, memory);
  const std::vector<Launch> launches = activity.take();
  for (const NodeMemory& reading : memory.take()) {
    if (!step.joint().node(reading.node).is<ops::Mm>()) continue;
    CHECK(reading.after - reading.before == step.joint().node(reading.node).output().storage_bytes);
    CHECK(std::ranges::count(launches, reading.node, &Launch::node) > 0);
  }
}

TEST_CASE("each kernel of a step can be timed alone on a GPU", "[gpu]") {
  need_gpu();
  const models::ResNet resnet(models::ResNetConfig{.blocks_per_stage = {1}, .width = 8, .classes = 10});
  const StepOptions options{.device = Cuda{}, .autocast = DType::Float16};
  for (const Step<>& step :
       {capture_step(resnet, options, meta({2, 3, 32, 32})), capture_step(OnGpu().module.graph(), options)}) {
    const BenchmarkOptions quick{.device = Cuda{}, .rotation_bytes = 1 << 20, .seconds = 1e-3};
    for (const KernelTiming& timing : benchmark(step.joint, quick, CudaEventClock<TorchStream>()).kernels)
      CHECK(timing.skipped.empty());
  }
}

}  // namespace
}  // namespace metafx
