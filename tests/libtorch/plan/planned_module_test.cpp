#include <torch/torch.h>

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/resnet.hpp>
#include <sstream>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

models::Gpt2 gpt2_to_plan(Int layers = 3) {
  return models::Gpt2(models::Gpt2Config{.vocabulary = 50, .context = 32, .width = 32, .layers = layers, .heads = 2});
}

Int bytes_of_weights(const nn::Module& model) {
  Int bytes = 0;
  for (const auto& tensors : {model.parameters(), model.buffers()}) {
    for (const at::Tensor& tensor : tensors) bytes += static_cast<Int>(tensor.nbytes());
  }
  return bytes;
}

template <class Forward>
Int real_peak(nn::Module& model, const at::Tensor& x, Forward& forward) {
  const Int peak = testing::measure([&] {
                     const at::Tensor loss = forward(x).sum();
                     loss.backward();
                   }).peak_bytes;
  model.zero_grad();
  return peak + bytes_of_weights(model) + static_cast<Int>(x.nbytes());
}

template <class M>
void check_plan_of_module(M model, const at::Tensor& x) {
  const Int budget = profile(model, x).memory.peak_bytes * 7 / 10;
  const Plan plan = make_plan(model, budget, x);
  auto planned = apply_plan(model, plan);
  CHECK(plan.peak_bytes <= budget);
  CHECK(profile(planned, x).memory.peak_bytes == plan.peak_bytes);
  CHECK_THAT(static_cast<double>(real_peak(*model, x, planned)),
             Catch::Matchers::WithinRel(static_cast<double>(plan.peak_bytes), 0.01));

  GraphModule gm = symbolic_trace(model, x);
  gm.apply_plan(make_plan(gm, budget));
  for (const at::Tensor& batch : {x, x.slice(0, 1), x.slice(0, 0, 1)}) {
    CAPTURE(batch.size(0));
    const testing::Tensors expected = testing::outcome(*model, [&] { return model->forward(batch); });
    CHECK(testing::same(testing::outcome(*model, [&] { return planned->forward(batch); }), expected));
    CHECK(testing::same(testing::outcome(*model, [&] { return gm(batch); }), expected));
    CHECK(real_peak(*model, batch, planned) <= budget + 128);
    CHECK(real_peak(*model, batch, gm) <= budget + 128);
  }
  gm.eval();
  const torch::NoGradGuard no_grad;
  CHECK(gm(x.slice(0, 2)).equal(planned(x.slice(0, 2))));
}

TEST_CASE("a plan holds for a module and for its graph, at every size up to its own") {
  check_plan_of_module(gpt2_to_plan(), torch::randint(50, {16, 32}));
  check_plan_of_module(models::ResNet(models::ResNetConfig{.blocks_per_stage = {2, 1}, .width = 4, .classes = 10}),
                       torch::randn({16, 3, 32, 32}));
}

// As the layers of a flow, it takes its scale from the first batch.
struct InitialisedByData : nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    if (!is_ready.item<bool>()) scale.set_data(x.std(0).detach());
    is_ready.fill_(true);
    return (x / scale).sin().cos().sin();
  }

  at::Tensor scale = register_parameter("scale", torch::ones({64}));
  at::Tensor is_ready = register_buffer("is_ready", torch::tensor(false));
};

TEST_CASE("a plan holds for the first step and the later ones of a model that initialises itself") {
  nn::Sequential model;
  for (int layer = 0; layer < 8; ++layer) model->push_back(std::make_shared<InitialisedByData>());
  const at::Tensor x = torch::randn({512, 64});
  const Int budget = profile(model, x).memory.peak_bytes * 6 / 10;
  auto planned = apply_plan(model, make_plan(model, budget, x));
  for (int step = 0; step < 2; ++step) CHECK(real_peak(*model, x, planned) <= budget + (budget / 100));
}

TEST_CASE("a module's plan is saved, names its modules, and is refused by others") {
  const models::Gpt2 model = gpt2_to_plan();
  const at::Tensor ids = torch::randint(50, {16, 32});
  const Plan plan = make_plan(model, profile(model, ids).memory.peak_bytes * 7 / 10, ids);
  CHECK_THAT(text_of(plan), says("Gpt2: one training step") && says("mlp"));

  std::ostringstream file;
  write_json(plan, file);
  CHECK(parse_plan(file.str()).kernels == plan.kernels);
  CHECK_THROWS_WITH(apply_plan(gpt2_to_plan(2), plan), says("this one has no parameter h.2."));
  GraphModule gm = symbolic_trace(model, ids);
  CHECK_THROWS_WITH(gm.apply_plan(plan), says("for a module's own forward"));
  CHECK_THROWS_WITH(apply_plan(model, make_plan(gm, INT64_MAX)), says("the plan is for a graph"));
  CHECK_THROWS_AS(make_plan(model, 1000, ids), BudgetError);

  const auto planned = apply_plan(model, plan);
  CHECK_THROWS_WITH(profile([&](const at::Tensor& x) { return planned(x); }, ids), says("profile it alone"));
  const auto loop = [&] {
    const at::Tensor loss = planned(ids).sum();
    loss.backward();
  };
  CHECK(simulate(model, loop).memory.peak_bytes == plan.peak_bytes);
}

}  // namespace
}  // namespace metafx
