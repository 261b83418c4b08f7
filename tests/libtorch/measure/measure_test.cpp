#include <catch2/benchmark/catch_benchmark.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/resnet.hpp>
#include <set>
#include <vector>

#include "checks.hpp"
#include "clocks.hpp"
#include "graphs.hpp"
#include "libtorch/plans.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

models::ResNet shallow_resnet() {
  return models::ResNet(models::ResNetConfig{.blocks_per_stage = {2}, .width = 4, .classes = 10});
}

TEST_CASE("the memory measured at each kernel is that which liveness predicts") {
  const at::Tensor x = at::randn({2, 3, 16, 16});
  GraphModule module = symbolic_trace(shallow_resnet(), x);
  testing::Tensors state;
  for (const auto& entry : module.tensors()) state.push_back(entry.second.clone());
  for (const bool is_planned : {false, true}) {
    if (is_planned) module.apply_plan(testing::dropping(module, [] { return true; }));
    const Timeline timeline =
        KernelStep(module, {x}, {.loss = Loss::CrossEntropy, .optimizer = Optimizer::Adam}).timeline();
    const Liveness liveness(timeline.joint);
    std::set<Phase> phases;
    for (const NodeMemory& reading : timeline.memory) {
      REQUIRE(reading.after == liveness.live_bytes(timeline.joint.node(reading.node)));
      phases.insert(timeline.joint.node(reading.node).phase());
    }
    CHECK(phases.size() == (is_planned ? 5 : 4));
  }
  auto before = state.begin();
  for (const auto& entry : module.tensors()) CHECK((entry.second.equal(*before++) && !entry.second.grad().defined()));
}

TEST_CASE("ConcreteInfoProp gives each node its kernels' times and memory") {
  torch::nn::Sequential model(torch::nn::Linear(16, 32), torch::nn::Dropout(), torch::nn::Linear(32, 4));
  GraphModule module = symbolic_trace(model, meta({8, 16}));
  const ConcreteInfo info = ConcreteInfoProp(module, {}, testing::TickingClock()).run(at::randn({8, 16}));
  const auto calls = detail::calls_of(module.graph());
  const ConcreteNodeInfo& first = info[module.graph().node(calls.at(0))];
  const ConcreteNodeInfo& dropout = info[module.graph().node(calls.at(1))];
  // Each kernel takes a tick: addmm, and then mm and sum; bernoulli_, div_ and mul, and then mul.
  CHECK((first.fwd_time == 1 && first.bwd_time == 2 && dropout.fwd_time == 3 && dropout.bwd_time == 1));
  CHECK(first.fwd_mem_out == 8 * 32 * 4);
  CHECK(first.bwd_mem_out == 17 * 32 * 4);
  CHECK(dropout.fwd_mem_out == 2 * 8 * 32 * 4);

  GraphModule normed = symbolic_trace([](const at::Tensor& x) { return at::logsumexp(x, 1); }, meta({100, 100}));
  const ConcreteInfo scratch = ConcreteInfoProp(normed).run(at::randn({100, 100}));
  CHECK(scratch[normed.graph().node(detail::calls_of(normed.graph()).at(0))].fwd_mem_tmp >= 40'000);
  CHECK_THROWS_WITH(KernelStep(normed, {at::randn({100, 100})}).timeline(testing::TickingClock<Device::CUDA>()),
                    says("cannot time"));
}

TEST_CASE("a planner follows measured times") {
  const at::Tensor weight = at::randn({1000}).requires_grad_();
  const auto function = [&](const at::Tensor& x) {
    return ((x.sin() * weight) + (x.cos() * weight)).exp().exp().exp();
  };
  const GraphModule module = symbolic_trace(function, meta({1000}));
  const auto recomputed = [&](const AnyOp& slow) {
    KernelTimes times;
    times.add(slow, std::vector{meta({1000})}, 1);
    const Plan plan = make_plan(plan_problem(module.graph(), profile(module).memory.peak_bytes - 4000, {}, times));
    CHECK(plan.unplanned_seconds > 1);
    return plan.modules.at(0).ops;
  };
  CHECK(recomputed(ops::Sin{}) == std::vector<std::string>{"cos"});
  CHECK(recomputed(ops::Cos{}) == std::vector<std::string>{"sin"});
}

TEST_CASE("every kernel of a step runs alone, and one that does not fit is skipped") {
  const models::Gpt2 gpt2(models::Gpt2Config{.vocabulary = 5000, .context = 8, .width = 16, .layers = 2, .heads = 2});
  const StepOptions options{.loss = Loss::CrossEntropy, .optimizer = Optimizer::AdamW};
  const BenchmarkOptions quick{.rotation_bytes = 1000, .memory_bytes = 500'000, .seconds = 3};
  int skipped = 0;
  for (const Step<>& step : {capture_step(gpt2, options, meta({2, 8}, DType::Int64)),
                             capture_step(shallow_resnet(), meta({2, 3, 16, 16}))}) {
    for (const KernelTiming& timing : benchmark(step.joint, quick, testing::TickingClock()).kernels) {
      CAPTURE(timing.kernel.name(), timing.skipped);
      CHECK((timing.seconds ? timing.seconds->count == 3 && timing.seconds->median == 1
                            : timing.skipped.starts_with("it needs")));
      CHECK((timing.seconds || timing.kernel.op.name() != "native_layer_norm"));
      skipped += int{!timing.seconds};
    }
  }
  CHECK(skipped > 0);
}

TEST_CASE("integer operands are valid divisors, counts and indices") {
  const auto model = [](const at::Tensor& x, const at::Tensor& ids) {
    return x.index_select(0, ids.remainder(ids).fmod(ids).floor_divide(ids)).gather(1, ids.view({-1, 1}));
  };
  const Step step =
      capture_step(model, {.loss = Loss::CrossEntropy}, meta({1, 1}).with_grad(), meta({5}, DType::Int64));
  const Benchmark timed = benchmark(step.joint, {.rotation_bytes = 100, .seconds = 3}, testing::TickingClock());
  CHECK(timed.kernels.size() > 8);
  for (const KernelTiming& timing : timed.kernels) CHECK(timing.skipped.empty());
}

TEST_CASE("gauges nest, and each has its own peak") {
  c10::Allocator* const usual = c10::GetCPUAllocator();
  std::optional<TensorGauge> outer(std::in_place);
  static_cast<void>(at::empty({1000}, at::kByte));
  const at::Tensor kept = at::empty({100}, at::kByte);
  {
    const TensorGauge inner;
    static_cast<void>(at::empty({10}, at::kByte));
    CHECK((inner.peak_bytes() == 10 && outer->peak_bytes() == 1000));
    outer->reset_peak();
    CHECK((inner.peak_bytes() == 10 && outer->peak_bytes() == 100));
    outer.reset();
    const at::Tensor more = at::empty({20}, at::kByte);
    CHECK(inner.bytes() == 20);
  }
  CHECK(c10::GetCPUAllocator() == usual);

  const GraphModule gm = symbolic_trace(torch::nn::Linear(100, 100), meta({100, 100}));
  TensorMemory first;
  TensorMemory second;
  const AnyNode call = gm.graph().node(gm.graph().results().front().value()->node);
  first.before(call);
  static_cast<void>(at::empty({500}, at::kByte));
  second.before(call);
  second.after(call, 0);
  first.after(call, 0);
  CHECK((first.take().at(0).peak == 500 && second.take().at(0).peak == 0));
}

TEST_CASE("a runner rotates its operands, keeps their strides, and restores what it writes") {
  const MetaTensor operand = ops::T::infer(meta({10, 25}));
  KernelRunner runner({ops::InPlace<ops::Mul>{}, {operand, wrapped_number(0.0)}, {operand}}, {.rotation_bytes = 3500});
  REQUIRE(runner.copies() == 4);
  std::set<const void*> addresses;
  at::Tensor last;
  for (int call = 0; call < 9; ++call) addresses.insert((last = runner().at(0).toTensor()).data_ptr());
  CHECK((addresses.size() == 4 && meta_of(last).strides == operand.strides && last.max().item<double>() == 0));
  runner.restore();
  CHECK((last.min().item<double>() >= 0.5 && last.std().item<double>() > 0.1));
}

TEST_CASE("the kernels of a perceptron", "[.benchmark]") {
  const std::vector<KernelCase> cases = kernel_cases(capture_step(testing::perceptron()).joint);
  CHECK_FALSE(cases.empty());
  for (const KernelCase& kernel : cases) {
    KernelRunner runner(kernel);
    BENCHMARK(kernel.name()) { return runner(); };
  }
}

}  // namespace
}  // namespace metafx
