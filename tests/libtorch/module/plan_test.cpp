#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <functional>
#include <metafx/libtorch.hpp>
#include <metafx/libtorch/measure/training_loop.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <sstream>
#include <vector>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/plans.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

// Each layer reads all earlier ones, as in a DenseNet.
struct DenseBlock : torch::nn::Module {
  DenseBlock() {
    namespace nn = torch::nn;
    for (Int channels = 16; channels < 208; channels += 16) {
      layers->push_back(nn::Sequential(nn::BatchNorm2d(channels), nn::ReLU(nn::ReLUOptions(true)),
                                       nn::Conv2d(nn::Conv2dOptions(channels, 16, 3).padding(1)), nn::Dropout(0.2)));
    }
  }

  at::Tensor forward(const at::Tensor& x) const {
    std::vector features{x};
    for (const auto& layer : *layers)
      features.push_back(layer->as<torch::nn::Sequential>()->forward(at::cat(features, 1)));
    return features.back();
  }

  torch::nn::ModuleList layers = register_module("layers", torch::nn::ModuleList());
};

// The parameters and their gradients, and `percent` of the rest of the peak.
Int budget_for(const GraphModule<>& module, Int percent, const StepOptions& options = {}) {
  const MemoryProfile memory = profile(module, options).memory;
  const Int state = (2 * memory.at_peak.parameters) + memory.at_peak.optimizer_state;
  return state + ((memory.peak_bytes - state) * percent / 100);
}

void check_runs_as_planned(GraphModule<> module, const Plan& plan, const at::Tensor& input) {
  CAPTURE(plan.planner);
  const testing::Tensors expected = testing::outcome(module, [&] { return module(input); });
  module.apply_plan(plan);
  CHECK(testing::same(testing::outcome(module, [&] { return module(input); }), expected));
  const Int measured = run_step(module, {input}, plan.options).peak_bytes;
  module.zero_grad(true);
  CHECK(plan.allocated_bytes <= plan.budget_bytes);
  CHECK(measured <= plan.budget_bytes + 128);  // LibTorch wraps plain numbers in tensors
  CHECK_THAT(static_cast<double>(measured), Catch::Matchers::WithinRel(static_cast<double>(plan.peak_bytes), 0.01));
}

void check_planners(const GraphModule<>& module, const at::Tensor& input) {
  for (const Int percent : {75, 50, 35}) {
    CAPTURE(percent);
    const PlanProblem problem = plan_problem(module.graph(), budget_for(module, percent));
    const Plan ours = make_plan(problem);
    CHECK(ours.seconds > ours.unplanned_seconds);
    check_runs_as_planned(module, ours, input);
    const auto compare = [&](const auto& planner) {
      try {
        const Plan theirs = make_plan(problem, planner);
        CHECK((ours.seconds <= theirs.seconds && ours.recompute_flops <= theirs.recompute_flops));
        check_runs_as_planned(module, theirs, input);
      } catch (const BudgetError& error) {
        CHECK((percent < 75 && error.smallest_budget_bytes() > problem.budget_bytes()));
      }
    };
    compare(Rotor{});
    compare(Chen{});
  }
}

GraphModule<> traced_gpt2(const at::Tensor& ids, Int layers = 2) {
  return symbolic_trace(
      models::Gpt2(models::Gpt2Config{.vocabulary = 50, .context = 32, .width = 16, .layers = layers, .heads = 2}),
      ids);
}

TEST_CASE("plans run under their budgets, and change no bit of the gradients or statistics") {
  const at::Tensor ids = at::randint(50, {8, 32}, at::kLong);
  SECTION("ResNet") {
    const at::Tensor x = at::randn({12, 3, 32, 32});
    check_planners(
        symbolic_trace(models::ResNet(models::ResNetConfig{.blocks_per_stage = {9, 6}, .width = 4, .classes = 10}), x),
        x);
  }
  SECTION("GPT-2") { check_planners(traced_gpt2(ids, 5), ids); }
  SECTION("Llama") {
    const models::LlamaConfig config{
        .vocabulary = 50, .width = 16, .hidden = 40, .layers = 5, .heads = 4, .key_value_heads = 2};
    check_planners(symbolic_trace(models::Llama(config), ids), ids);
  }
  SECTION("a dense block") {
    const at::Tensor x = at::randn({8, 16, 16, 16});
    const GraphModule module = symbolic_trace(DenseBlock(), x);
    check_planners(module, x);
    CHECK(make_plan(module, budget_for(module, 50)).recompute_flops == 0);
  }
}

TEST_CASE("a planned module trains in an ordinary loop, under its budget") {
  const at::Tensor ids = at::randint(50, {8, 32}, at::kLong);
  for (const std::optional<DType> autocast : {std::optional<DType>(), std::optional(DType::BFloat16)}) {
    const StepOptions options{.autocast = autocast,
                              .loss = Loss::CrossEntropy,
                              .keep_outputs = true,
                              .accumulation = 2,
                              .optimizer = Optimizer::AdamW};
    Int budget = 0;
    const auto train = [&](bool is_planned) {
      torch::manual_seed(3);
      GraphModule module = traced_gpt2(ids, 3);
      budget = budget_for(module, 60, options);
      if (is_planned) module.apply_plan(make_plan(module, budget, options));
      torch::optim::AdamW optimizer(module.parameters());
      const testing::RealStep real = testing::measure([&] {
        for (int batch = 0; batch < 6; ++batch) {
          std::optional<detail::StepAutocast> scope;
          if (autocast) scope.emplace(at::kCPU, *autocast);
          const at::Tensor logits = module(ids);
          const at::Tensor loss = torch::nn::functional::cross_entropy(logits.flatten(0, 1), ids.flatten());
          scope.reset();
          loss.backward();
          if (batch % 2 == 0) continue;
          optimizer.step();
          optimizer.zero_grad();
        }
      });
      return std::pair(module.parameters(),
                       real.peak_bytes + detail::resident_bytes(module.graph(), module.tensors(), {ids}));
    };
    const auto [expected, unplanned_peak] = train(false);
    const auto [trained, peak] = train(true);
    CHECK(testing::same(trained, expected));
    CHECK((peak <= budget && budget < unplanned_peak));
  }
}

TEST_CASE("a planned module behaves in autograd as any other") {
  using Layer = torch::nn::Linear;
  const at::Tensor x = at::randn({5, 8}).requires_grad_();
  Layer layer(8, 8);
  const auto function = [&](const at::Tensor& input) {
    at::Tensor hidden = layer(input).sin() * 2;
    hidden.slice(1, 0, 4).mul_(at::rand({5, 4}));
    return std::vector{at::dropout(hidden.tanh(), 0.5, true).t(), hidden.argmax(1), layer(hidden).exp(), input};
  };
  GraphModule plain = symbolic_trace(function, x);
  GraphModule planned = plain;
  planned.apply_plan(testing::dropping(plain, [] { return true; }));
  const auto both = [&](const std::function<testing::Tensors(const testing::Tensors&)>& use) {
    const auto with = [&](GraphModule<>& module) {
      torch::manual_seed(2);
      return use(module.forward<testing::Tensors>(x * 1));
    };
    return testing::same(with(planned), with(plain));
  };
  using torch::autograd::grad;
  CHECK(both([&](const auto& out) {
    return grad({out[0].sin().sum() + out[2].mean() + out[3].sum()}, {x, layer->weight, layer->bias});
  }));
  CHECK(both([&](const auto& out) { return grad({out[0].sum()}, {layer->bias}); }));
  CHECK(both([&](const auto& out) {
    return testing::Tensors{out[1], grad({out[2].sum()}, {x}, {}, true)[0], grad({out[0].t().cos().sum()}, {x})[0]};
  }));

  const auto outputs = [&] { return planned.forward<testing::Tensors>(x); };
  CHECK_FALSE(outputs()[1].requires_grad());
  const at::Tensor loss = outputs()[0].sum();
  loss.backward();
  CHECK_THROWS_WITH(loss.backward(), says("retain_graph"));
  CHECK_THROWS_WITH(grad({outputs()[0].sum()}, {x}, {}, true, true), says("no gradient of a gradient"));
  CHECK_THROWS_WITH(outputs()[2].add_(1).sum().backward(), says("changed in place"));
}

TEST_CASE("no region changes the order in which gradients are added") {
  const at::Tensor weight = at::randn({64}).requires_grad_();
  const auto function = [&](const at::Tensor& x) { return (x * weight).sin(); };
  const at::Tensor x = at::randn({64});
  Graph graph = symbolic_trace(function, x).graph();
  // Three readers of a tensor, under a second name for it.
  const Value hidden = graph.results()[0].value().value();
  const Value same = graph.call_function(ops::To{{}, DType::Float32}, {hidden});
  const Value first = graph.call_function(
      ops::Mul{}, {graph.call_function(ops::Exp{}, {same}), graph.call_function(ops::Cos{}, {same})});
  const Value result = graph.call_function(ops::Mul{}, {first, same});
  graph.set_operand({graph.node(result.node).next(), 0}, result);
  GraphModule module("readers", graph, {{"parameter_0", weight}});
  const auto outcome = [&] { return testing::outcome(module, [&] { return module(x); }); };
  const testing::Tensors expected = outcome();
  Plan plan = make_plan(module, INT64_MAX);
  for (const CallRange region : {CallRange{2, 4}, CallRange{3, 5}, CallRange{1, 4}}) {
    plan.recomputation = Checkpoints{{region}};
    module.apply_plan(plan);
    CHECK(testing::same(outcome(), expected));
  }
}

TEST_CASE("a plan replaces a model's own checkpoints") {
  const at::Tensor x = at::randn({600, 8});
  const GraphModule module = symbolic_trace(testing::NestedCheckpoints(), {.trace_act_ckpt = true}, x);
  CHECK(make_plan(module, INT64_MAX).recompute_flops == 0);
  check_runs_as_planned(module, make_plan(module, make_plan(module, INT64_MAX).peak_bytes - 1), x);
}

TEST_CASE("a plan is refused for another graph, shape, device or precision") {
  const at::Tensor ids = at::randint(50, {8, 32}, at::kLong);
  GraphModule module = traced_gpt2(ids);
  const Plan plan = make_plan(module, budget_for(module, 70));
  CHECK_THROWS_WITH(traced_gpt2(ids, 3).apply_plan(plan), says("another graph"));
  CHECK_THROWS_WITH(traced_gpt2(ids.slice(0, 1)).apply_plan(plan), says("as int64[8, 32], not int64[7, 32]"));

  module.apply_plan(plan);
  CHECK_THROWS_WITH(module(torch::cat({ids, ids})), says("make a plan for these sizes"));
  CHECK_THROWS_WITH(in_mode({.autocast = DType::BFloat16}, at::kCPU, [&] { return module(ids); }), says("no autocast"));
  module.eval();
  CHECK_THROWS_WITH(module(ids), says("mode of training"));
  CHECK(in_mode({.grad_enabled = false}, at::kCPU, [&] { return module(ids); }).size(0) == 8);
  module.train();
  CHECK(module(ids).grad_fn()->name() == "metafx::PlannedBackward");
  module.parameters()[0].set_requires_grad(false);
  CHECK_THROWS_WITH(module(ids), says("frozen"));

  module.apply_plan(make_plan(module, 80'000'000'000, {.device = H100{}}));
  CHECK_THROWS_WITH(module(ids), says("kernels of h100"));
  module.clear_plan();
  CHECK(module(ids).requires_grad());
}

TEST_CASE("a saved plan and its saved step give the same figures") {
  const at::Tensor ids = at::randint(50, {8, 32}, at::kLong);
  const GraphModule module = traced_gpt2(ids);
  const StepOptions options{.optimizer = Optimizer::Adam, .foreach = true};
  const Plan made = make_plan(module, budget_for(module, 50, options), options);
  std::ostringstream saved_plan;
  write_json(made, saved_plan);
  std::ostringstream saved_step;
  write_json(capture_step(module.graph(), parse_plan(saved_plan.str())), saved_step);
  const Step step = parse_step(saved_step.str());
  CHECK(step.options == options);
  CHECK(summarize(step).memory.peak_bytes == made.peak_bytes);
  CHECK_FALSE(step.joint.annotations().redraws.empty());
}

TEST_CASE("the profile of a module follows its plan") {
  const at::Tensor x = torch::randn({8, 16, 16, 16});
  GraphModule module = symbolic_trace(std::make_shared<DenseBlock>(), x);
  const Plan plan = make_plan(module, budget_for(module, 60));
  module.apply_plan(plan);
  CHECK(profile(module).memory.peak_bytes == plan.peak_bytes);
  CHECK(plan.peak_bytes < plan.unplanned_peak_bytes);
  CHECK(profile(module, {.inference = true}).recompute_flops == 0);
  CHECK_THROWS_WITH(profile(module, {.autocast = DType::BFloat16}), says("the plan is for no autocast"));
  CHECK_THROWS_WITH(KernelStep(module, {x}, {.autocast = DType::BFloat16}), says("the plan is for no autocast"));
}

TEST_CASE("the default planner hides no error but a checkpoint's refusal") {
  GraphModule module = symbolic_trace(std::make_shared<DenseBlock>(), meta({8, 16, 16, 16}));
  const auto problem_failing_with = [&](const auto& error) {
    const auto capture = [error](const AnyGraph& forward, const StepOptions& /*options*/) -> AnyGraph {
      if (!forward.regions().empty()) throw error;
      return capture_step(Graph<>(forward)).joint;
    };
    return PlanProblem(module.graph(), {}, 1, capture);
  };
  CHECK_THROWS_AS(make_plan(problem_failing_with(detail::CheckpointError("refused"))), BudgetError);
  CHECK_THROWS_WITH(make_plan(problem_failing_with(Error("broken"))), "broken");
}

TEST_CASE("a plan that names another attention kernel of the GPU still holds") {
  const auto blocks = [](at::Tensor x) {
    for (int block = 0; block < 8; ++block) x = at::scaled_dot_product_attention(x, x, x).sin();
    return x;
  };
  const StepOptions options{.device = H100{}, .loss = Loss::Sum};
  const Graph forward = capture_step(blocks, options, meta({16, 16, 2048, 64}, DType::BFloat16).with_grad()).forward;
  Plan plan = make_plan(forward, H100::context_bytes + (Int{900} << 20U), options);
  const Int peak = summarize(capture_step(forward, plan)).memory.peak_bytes;
  int renamed = 0;
  for (KernelResult& result : std::get<DroppedResults>(plan.recomputation).results) {
    if (result.op != ops::CudnnAttention::name) continue;
    result.op = ops::FlashAttention::name;
    ++renamed;
  }
  CHECK(renamed > 0);
  CHECK(summarize(capture_step(forward, plan)).memory.peak_bytes == peak);
}

}  // namespace
}  // namespace metafx
