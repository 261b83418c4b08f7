#include <torch/torch.h>

#include <array>
#include <atomic>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;
using testing::named;
using testing::names_in;
using testing::outcome;

models::ResNet small_resnet() {
  return models::ResNet(models::ResNetConfig{.blocks_per_stage = {2, 1}, .width = 4, .classes = 10});
}

TEST_CASE("a traced module's outputs, gradients and statistics are the eager ones, bit for bit") {
  const auto check = [](auto model, const at::Tensor& x) {
    GraphModule gm = symbolic_trace(model, meta_arg("x", x).dynamic({0}));
    for (const at::Tensor& input : {x, torch::cat({x, x})}) {
      CHECK(testing::same(outcome(*model, [&] { return gm(input); }),
                          outcome(*model, [&] { return model->forward(input); })));
    }
    CHECK(std::abs(run_step(gm, {x}).peak_bytes - profile(gm).memory.peak_bytes) <= 64);
  };
  check(small_resnet(), torch::randn({3, 3, 32, 32}));
  const at::Tensor ids = torch::randint(100, {3, 20}, at::kLong);
  check(models::Gpt2(
            models::Gpt2Config{.vocabulary = 100, .context = 32, .width = 24, .layers = 2, .heads = 3, .dropout = 0.1}),
        ids);
  check(models::Llama(models::LlamaConfig{
            .vocabulary = 100, .width = 32, .hidden = 48, .layers = 2, .heads = 4, .key_value_heads = 2}),
        ids);

  using Encoder = nn::TransformerEncoderLayer;
  auto encoder = std::make_shared<testing::Around<Encoder>>(
      "encoder", Encoder(16, 2), [](Encoder& layer, const at::Tensor& x) { return layer(x); });
  CHECK(named(symbolic_trace(encoder, meta({5, 2, 16})).graph(), "encoder_self_attn").is<CallModule>());
  check(encoder, torch::randn({5, 2, 16}));
}

TEST_CASE("a GraphModule trains its source, and saves and loads as that does") {
  nn::Sequential model(nn::Linear(4, 8), nn::BatchNorm1d(8), nn::ReLU(), nn::Linear(8, 1));
  const at::Tensor x = torch::randn({16, 4});
  GraphModule gm = symbolic_trace(model, x);
  std::stringstream untrained;
  torch::save(model, untrained);

  const auto first_loss = gm(x).square().mean().item<double>();
  torch::optim::Adam optimizer(gm.parameters(), 0.02);
  for (int step = 0; step < 30; ++step) {
    optimizer.zero_grad();
    gm(x).square().mean().backward();
    optimizer.step();
  }
  CHECK(model->forward(x).square().mean().item<double>() < first_loss / 10);

  std::stringstream trained;
  torch::save(gm, trained);
  torch::load(gm, untrained);
  CHECK(gm(x).square().mean().item<double>() == first_loss);
  torch::load(model, trained);
  CHECK(gm(x).square().mean().item<double>() < first_loss / 10);
}

TEST_CASE("a GraphModule follows its model's mode and dtype, or says that it cannot") {
  nn::Sequential model(nn::Linear(4, 4), nn::Dropout(), nn::BatchNorm1d(4));
  const at::Tensor x = torch::randn({8, 4});
  GraphModule gm = symbolic_trace(model, x);
  GraphModule bound(model, gm.graph());
  gm.eval();
  CHECK_FALSE(model->is_training());
  CHECK(gm(x).equal(model->forward(x)));
  model->train();
  CHECK(testing::same(outcome(*model, [&] { return gm(x); }), outcome(*model, [&] { return model->forward(x); })));
  gm.to(at::kDouble);
  model[2]->named_buffers()["num_batches_tracked"].zero_();
  CHECK(gm(x.to(at::kDouble)).scalar_type() == at::kDouble);
  gm.to(at::kFloat);

  split_bias(gm.graph());
  gm.eval();
  CHECK_THROWS_WITH(gm(x), says("edited in another mode"));
  bound.eval();
  CHECK_THROWS_WITH(bound(x), says("not in evaluation mode"));
}

TEST_CASE("a module that was copied takes its mode from the GraphModule") {
  testing::NestedCheckpoints model;
  const at::Tensor x = torch::randn({6, 8});
  GraphModule gm = symbolic_trace(model, x);
  model.eval();
  CHECK_THROWS_WITH(gm(x), says("call train() or eval() on the GraphModule"));
  gm.eval();
  CHECK(gm(x).equal(model.forward(x)));
}

TEST_CASE("what a model does past the dispatcher is traced, or refused when it matters") {
  nn::Linear fc(3, 3);
  const at::Tensor x = torch::randn({3, 3});
  const auto model = [&](const at::Tensor& input) {
    std::vector values{1.0F, 2.0F, 3.0F};
    const at::Tensor y = fc(input.contiguous().view({-1, 1, 3}));
    return y * y.data() * torch::from_blob(values.data(), {3}).clone();
  };
  GraphModule gm = symbolic_trace(model, x);
  for (const at::Tensor& input : {x, x.t()}) {
    CHECK(testing::same(outcome(*fc, [&] { return gm(input); }), outcome(*fc, [&] { return model(input); })));
  }

  const auto hooked = [&](const at::Tensor& input) {
    const at::Tensor y = fc(input);
    y.register_hook([](const at::Tensor& gradient) { return -gradient; });
    return y;
  };
  GraphModule with_hook = symbolic_trace(hooked, x);
  CHECK_THROWS_WITH(profile(with_hook), says("goes through a hook"));
  const torch::NoGradGuard no_grad;
  CHECK(with_hook(x).equal(fc(x)));
}

TEST_CASE("a model stays on its device, and its graph runs there") {
  const at::Tensor weight = torch::empty({2, 4}, at::device(at::kMeta).requires_grad(true));
  const auto forward = [&](const at::Tensor& x) {
    return x.mm(weight.t()) * torch::empty({2}, x.options()).fill_(2) + torch::tensor({1.0F, 2.0F}, x.options());
  };
  const at::Tensor x = torch::empty({3, 4}, at::kMeta);
  GraphModule gm = symbolic_trace(forward, x);
  CHECK(gm(x).is_meta());
  CHECK(gm.apply_pass(fold_constants(gm)));
  CHECK(gm.buffers().at(0).is_meta());
  CHECK(weight.is_meta());
}

TEST_CASE("edits are verified before they run, and a pass that fails is undone") {
  GraphModule gm = symbolic_trace([](const at::Tensor& x) { return x.sin().cos(); }, meta({2}));
  CHECK(gm.name() == "lambda");
  const at::Tensor x = torch::randn({2});
  GraphModule copy = gm;
  gm.graph().set_op(named(gm.graph(), "sin").id(), ops::Exp{});
  CHECK(gm(x).equal(x.exp().cos()));
  CHECK(copy(x).equal(x.sin().cos()));

  const auto read_ahead = [](Graph<>& graph) {
    graph.set_operand({named(graph, "sin").id(), 0}, named(graph, "cos").value());
    return true;
  };
  CHECK_THROWS_WITH(gm.apply_pass(read_ahead), says("does not come before it"));
  CHECK(gm(x).equal(x.exp().cos()));
  read_ahead(gm.graph());
  CHECK_THROWS_WITH(gm.recompile(), says("does not come before it"));
  CHECK_THROWS_WITH(copy(x, x), says("takes 1 inputs, but was given 2"));
  CHECK_THROWS_WITH(GraphModule("Net", testing::perceptron()),
                    says("reads 'fc1.weight', and the module has no such tensor"));
}

TEST_CASE("several threads can run one GraphModule, at sizes that it has yet to trace") {
  nn::Linear model(4, 4);
  GraphModule gm = symbolic_trace(model, meta_arg("x", {2, 4}).dynamic({0}));
  std::atomic<int> right = 0;
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (Int batch = 1; batch <= 40; ++batch)
          right += gm(torch::ones({batch, 4})).equal(model(torch::ones({batch, 4}))) ? 1 : 0;
      });
    }
  }
  CHECK(right == 160);
}

TEST_CASE("batch norms fold into the layers before them") {
  const auto check = [](auto model, const at::Tensor& x, int norms_left) {
    for (at::Tensor& parameter : model->parameters()) parameter.data().add_(0.1 * torch::randn_like(parameter));
    model->forward(x);
    GraphModule training = symbolic_trace(model, x);
    CHECK_FALSE(training.apply_pass(fold_batch_norm(training)));
    model->eval();
    const at::Tensor expected = model->forward(x);
    GraphModule gm = symbolic_trace(model, x);
    CHECK(gm.apply_pass(fold_batch_norm(gm)));
    CHECK(std::ranges::count_if(gm.graph().nodes(), &AnyNode::is<ops::BatchNorm>) == norms_left);
    CHECK(gm(x).allclose(expected, 1e-4, 1e-4));
    CHECK(model->forward(x).equal(expected));
  };
  check(small_resnet(), torch::randn({3, 3, 32, 32}), 0);
  // The last has its channels in another dimension than the Linear before it.
  check(nn::Sequential(nn::ConvTranspose1d(4, 4, 2), nn::BatchNorm1d(nn::BatchNorm1dOptions(4).affine(false)),
                       nn::Linear(4, 4), nn::BatchNorm1d(4)),
        torch::randn({5, 4, 3}), 1);
}

TEST_CASE("constants fold, and parameters and what is written do not") {
  nn::Linear fc(4, 4);
  const auto model = [&](const at::Tensor& x) {
    return torch::zeros({4}).add_(x) * torch::arange(4.0).sin().exp() * fc->bias.cos();
  };
  const at::Tensor x = torch::randn({4});
  GraphModule gm = symbolic_trace(model, x);
  CHECK(gm.apply_pass(fold_constants(gm)));
  CHECK_THAT(names_in(gm.graph()), says("zeros") && says("cos") && !says("arange") && !says("exp"));
  CHECK(gm.buffers().size() == 1);
  CHECK(gm.tensors().size() == 2);
  for (int run = 0; run < 2; ++run) CHECK(gm(x).equal(model(x)));
}

TEST_CASE("stages run one after another, each with its own parameters") {
  models::ResNet model = small_resnet();
  const at::Tensor x = torch::randn({3, 3, 32, 32});
  GraphModule gm = symbolic_trace(model, x);
  for (const Balance balance : {Balance::Flops, Balance::Memory}) {
    const auto stages = split_module(gm, 3, balance);
    std::size_t parameters = 0;
    const auto staged = [&] {
      std::vector values{x};
      for (const auto& stage : stages) {
        GraphModule part(gm, stage.graph);
        parameters += part.parameters().size();
        values = part.forward<std::vector<at::Tensor>>(values);
        Int bytes = 0;
        for (const at::Tensor& value : values) bytes += static_cast<Int>(value.nbytes());
        CHECK(stage.cut_bytes.value_or(3 * 10 * 4) == bytes);
      }
      return values.at(0);
    };
    CHECK(testing::same(outcome(*model, staged), outcome(*model, [&] { return model->forward(x); })));
    CHECK(parameters == model->parameters().size());
  }
}

}  // namespace
}  // namespace metafx
