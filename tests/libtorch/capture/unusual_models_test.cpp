// Models with sparse gradients, packed sequences, complex numbers and custom ops, each against a real step.

#include <torch/library.h>
#include <torch/torch.h>

#include <catch2/generators/catch_generators.hpp>
#include <metafx/io.hpp>
#include <metafx/libtorch.hpp>
#include <sstream>

#include "checks.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

TORCH_LIBRARY(metafx_unusual, library) {
  library.def("twice(Tensor x, str[] labels) -> Tensor");
  library.impl("twice", c10::DispatchKey::CPU,
               [](const at::Tensor& x, const std::vector<std::string>& /*labels*/) { return x * 2; });
  library.impl("twice", c10::DispatchKey::Meta,
               [](const at::Tensor& x, const std::vector<std::string>& /*labels*/) { return at::empty_like(x); });
}

using OfOne = std::function<at::Tensor(const at::Tensor&)>;

// What a step allocates, beyond what was there before it.
Int allocated_by(const Profile& profile) {
  const MemoryBreakdown& alive = profile.memory.at_peak;
  return profile.memory.peak_bytes - alive.parameters - alive.buffers - alive.inputs;
}

TEST_CASE("an op without a derivative has a backward of unknown cost, and what is before it gets its gradient") {
  const at::Tensor weight = torch::ones({4, 6}, at::requires_grad());
  const OfOne model = [&](const at::Tensor& x) {
    return call_operator("metafx_unusual::twice", "", {x.mm(weight), std::vector<std::string>{"a", "b"}})[0];
  };
  const Profile result = profile(model, meta({3, 4}));
  CHECK(result.flops.backward == 2 * 3 * 4 * 6);
  CHECK(result.memory.saved_bytes == Int{3} * 6 * 4);
  CHECK(result.uncounted_ops == std::vector<std::string>{"metafx_unusual::twice", "metafx_unusual::twice_backward"});
}

TEST_CASE("a sparse gradient has only the rows that were looked up, however it is added up") {
  const at::Tensor weight = torch::ones({1000, 32}, at::requires_grad());
  const auto rows = [&](const at::Tensor& ids) { return at::embedding(weight, ids, -1, false, true); };
  const int times = GENERATE(1, 2);
  const bool is_dense = GENERATE(false, true);
  const OfOne model = [&](const at::Tensor& ids) {
    at::Tensor sum = rows(ids).sin();
    for (int i = 1; i < times; ++i) sum = sum * rows(ids);
    return is_dense ? sum.mm(weight.t()) : sum;
  };
  const at::Tensor ids = torch::arange(50);
  const Int real = testing::measure([&] {
                     const at::Tensor loss = model(ids).sum();
                     loss.backward();
                   }).peak_bytes;
  CHECK(weight.grad().is_sparse() != is_dense);
  CHECK(std::abs(allocated_by(profile(model, ids)) - real) <= real / 10);
  if (is_dense) return;

  const Profile accumulating = profile(model, {.accumulation = 3, .optimizer = Optimizer::Sgd}, ids);
  CHECK(accumulating.memory.peak_bytes < 2 * static_cast<Int>(weight.nbytes()));
  CHECK(accumulating.memory.at_peak.gradients >= Int{2} * times * 50 * 32 * 4);
}

TEST_CASE("packed sequences have their lengths if those are constants, and otherwise the full one") {
  namespace rnn = torch::nn::utils::rnn;
  torch::nn::GRU gru(torch::nn::GRUOptions(5, 6));
  const auto model = [&](const at::Tensor& x, const at::Tensor& lengths) {
    const rnn::PackedSequence packed =
        std::get<0>(gru->forward_with_packed_input(rnn::pack_padded_sequence(x, lengths, true, false)));
    return std::get<0>(rnn::pad_packed_sequence(packed, true, 0, 7));
  };
  const Count each_step = 2 * 3 * 6 * (5 + 6);
  const at::Tensor lengths = torch::tensor({3, 7, 2});
  const Profile exact = profile(model, meta({3, 7, 5}), concrete_arg(lengths));
  CHECK(exact.flops.forward == each_step * (3 + 7 + 2));
  CHECK_FALSE(exact.upper_bound);
  const Profile bound = profile(model, meta({3, 7, 5}), lengths);
  CHECK(bound.flops.forward == each_step * 3 * 7);
  CHECK(bound.upper_bound);

  const at::Tensor x = torch::randn({3, 7, 5});
  CHECK_THROWS_WITH(symbolic_trace(model, x, lengths), says("data_dependent_sizes"));
  auto module = symbolic_trace(model, {.data_dependent_sizes = true}, x, lengths);
  CHECK(module(x, lengths).equal(model(x, lengths)));
}

TEST_CASE("a complex number is an argument like any other") {
  const at::Tensor weight = torch::randn({64, 64}, at::requires_grad());
  const OfOne model = [&](const at::Tensor& x) {
    const at::Tensor turned = (x.mm(weight) * c10::complex<double>(0.25, -1)).exp();
    return at::view_as_real(turned.sin().add(turned, c10::complex<double>(0, 2)).cos());
  };
  const at::Tensor x = torch::randn({256, 64}) / 64;
  auto module = symbolic_trace(model, x);
  CHECK(module(x).equal(model(x)));
  CHECK_THAT(module.code(), says("c10::complex<double>(0.25, -1.0)"));
  std::ostringstream json;
  write_json(module.graph(), json);
  CHECK(fingerprint(parse_graph(json.str())) == fingerprint(module.graph()));

  // Kernel by kernel, the conjugations in backward would be lost.
  const at::Tensor wanted = torch::autograd::grad({model(x).sum()}, {weight})[0];
  module.apply_plan(make_plan(module, profile(module).memory.peak_bytes - 1));
  CHECK(torch::autograd::grad({module(x).sum()}, {weight})[0].equal(wanted));
}

TEST_CASE("a model that returns its loss, or no scores, gets no peak with cross-entropy") {
  const at::Tensor weight = torch::ones({4, 6}, at::requires_grad());
  const auto beside = [&](const OfOne& finish) {
    return profile(OfOne([&](const at::Tensor& x) { return finish(x.mm(weight)); }), meta({3, 4}))
        .memory.cross_entropy.has_value();
  };
  CHECK(beside([](const at::Tensor& scores) { return scores; }));
  CHECK_FALSE(beside([](const at::Tensor& scores) { return scores.mean(); }));
  CHECK_FALSE(beside([](const at::Tensor& scores) { return scores.sum(1, true); }));
  CHECK_FALSE(beside([](const at::Tensor& scores) { return scores.detach(); }));
}

TEST_CASE("a saved step keeps its other cases, and the one with cross-entropy") {
  const Step step = capture_step(import_graph(load_program(METAFX_SOURCE_DIR "/tests/fixtures/programs/cond.pt2")));
  std::ostringstream json;
  write_json(step, json);
  const Profile before = summarize(step);
  const Profile after = summarize(parse_step(json.str()));
  CHECK(after.flops == before.flops);
  CHECK(after.flops.forward > after.nodes.front().flops.forward);
  REQUIRE((before.memory.cross_entropy && after.memory.cross_entropy));
  CHECK(after.memory.cross_entropy->peak_bytes == before.memory.cross_entropy->peak_bytes);
}

struct Sampler : torch::nn::Module {
  at::Tensor draw(const at::Tensor& x) { return is_training() ? mean(x) + torch::randn_like(x) : mean(x); }

  torch::nn::Linear mean = register_module("mean", torch::nn::Linear(4, 4));
};

TEST_CASE("a module that is traced through a lambda does not go on sampling after eval") {
  const auto sampler = std::make_shared<Sampler>();
  const auto draw = [&](const at::Tensor& x) { return sampler->draw(x); };
  const at::Tensor x = torch::randn({2, 4});

  auto bare = symbolic_trace(draw, x);
  bare.eval();
  CHECK_THROWS_WITH(bare(x), says("call eval() on them too"));
  sampler->eval();
  CHECK(bare(x).equal(sampler->mean(x)));

  auto bound = symbolic_trace(with_forward(sampler, draw), x);
  bound.train();
  CHECK_FALSE(bound(x).equal(sampler->mean(x)));
  bound.eval();
  CHECK(bound(x).equal(sampler->mean(x)));
  CHECK(bound.named_parameters().keys() == sampler->named_parameters().keys());
}

}  // namespace
}  // namespace metafx
