#include <torch/torch.h>

#include <functional>
#include <memory>
#include <metafx/libtorch.hpp>
#include <vector>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

// It fills each cache at its first call, in a child, where no copy of the root would protect it.
struct CachingLayer : nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    const Int length = x.size(0);
    if (!mask.defined() || mask.size(0) < length) {
      mask = torch::ones({length, length}).tril_();
      waves = (torch::arange(length * 128).view({length, 128}) * frequencies.to(x.device())).sin().chunk(2, 1);
    }
    if (!doubled.defined()) doubled = torch::cat({frozen, frozen});
    scale = scale.to(x.device());
    const at::Tensor mixed = mask.narrow(0, 0, length).narrow(1, 0, length).mm(x * waves[1].narrow(0, 0, length));
    return fc(mixed * doubled) * scale;
  }

  nn::Linear fc = register_module("fc", nn::Linear(64, 2));
  at::Tensor scale = register_parameter("scale", torch::randn({2}));
  at::Tensor frozen = register_parameter("frozen", torch::randn({32}), false);
  at::Tensor frequencies = register_buffer("frequencies", torch::rand({128}));
  at::Tensor mask;
  at::Tensor doubled;
  std::vector<at::Tensor> waves;
};

// Its state is in members that it assigns to, one of which is also a buffer.
struct StatefulCell : nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    std::tie(hidden, memory) = cell->forward(x, std::tuple(hidden.detach(), memory.detach()));
    average = (0.9 * average) + (0.1 * x.mean(0));
    keys = torch::cat({keys, x});
    return hidden * average.sum() * keys.sum();
  }

  nn::LSTMCell cell = register_module("cell", nn::LSTMCell(64, 4));
  at::Tensor hidden = torch::randn({200, 4});
  at::Tensor memory = torch::randn({200, 4});
  at::Tensor average = register_buffer("average", torch::randn({64}));
  at::Tensor keys = torch::empty({0, 64});
};

template <class Layer>
void check_works_after(const std::function<void(nn::Sequential&, const at::Tensor&)>& call_of_ours) {
  const at::Tensor x = torch::randn({200, 64});
  const auto seeded = [] {
    torch::manual_seed(5);
    return nn::Sequential(std::make_shared<Layer>());
  };
  nn::Sequential model = seeded();
  nn::Sequential untouched = seeded();
  call_of_ours(model, x);
  CHECK(testing::same(testing::outcome(*model, [&] { return model->forward(x); }),
                      testing::outcome(*untouched, [&] { return untouched->forward(x); })));
}

template <class Layer>
void check_works_after_each_call() {
  check_works_after<Layer>([](nn::Sequential& model, const at::Tensor& x) { profile(model, x); });
  check_works_after<Layer>([](nn::Sequential& model, const at::Tensor& x) { profile(model, {.device = H100{}}, x); });
  check_works_after<Layer>([](nn::Sequential& model, const at::Tensor& x) { symbolic_trace(model, x); });
  check_works_after<Layer>([](nn::Sequential& model, const at::Tensor& x) { make_plan(model, INT64_MAX, x); });
  check_works_after<Layer>([](nn::Sequential& model, const at::Tensor& x) {
    const auto failing = with_forward(model, [&](const at::Tensor& y) { return model->forward(y).view({7}); });
    CHECK_THROWS_AS(profile(failing, x), Error);
  });
}

TEST_CASE("a cache that forward fills has its values afterwards") {
  check_works_after_each_call<CachingLayer>();
  check_works_after<CachingLayer>([](nn::Sequential& model, const at::Tensor& /*x*/) {
    simulate(model, [&] { model->forward(torch::randn({3000, 64})).sum().backward(); });
  });
}

TEST_CASE("state that forward replaces is as it was afterwards") { check_works_after_each_call<StatefulCell>(); }

TEST_CASE("a model that fills a cache is traced as it runs with a full one") {
  const auto model = std::make_shared<CachingLayer>();
  GraphModule gm = symbolic_trace(model, meta_arg("x", {200, 64}).dynamic({0}));
  for (const Int length : {200, 30, 500}) {
    const at::Tensor x = torch::randn({length, 64});
    const at::Tensor traced = gm(x);
    CHECK(traced.equal(model->forward(x)));
  }
}

}  // namespace
}  // namespace metafx
