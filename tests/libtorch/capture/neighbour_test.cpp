// A capture shares its process with other work, and must disturb none of it.

#include <malloc.h>
#include <torch/torch.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <metafx/libtorch/module/tracer.hpp>
#include <metafx/libtorch/profile.hpp>
#include <thread>

#include "checks.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

using OfOne = std::function<at::Tensor(const at::Tensor&)>;

torch::nn::Sequential seeded_net() {
  namespace nn = torch::nn;
  torch::manual_seed(3);
  return nn::Sequential(nn::Linear(8, 16), nn::BatchNorm1d(16), nn::Dropout(0.5), nn::Softplus(), nn::Linear(16, 2));
}

constexpr Int net_flops = Int{2} * 4 * ((8 * 16) + (16 * 2));

testing::Tensors after_training(torch::nn::Sequential net, const std::function<void()>& between_steps) {
  torch::optim::SGD optimizer(net->parameters(), 0.01);
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    net->forward(torch::randn({4, 8})).square().mean().backward();
    between_steps();
    optimizer.step();
  }
  testing::Tensors state = net->parameters();
  std::ranges::copy(net->buffers(), std::back_inserter(state));
  return state;
}

TEST_CASE("traces run on several threads beside one that trains") {
  const testing::Tensors undisturbed = after_training(seeded_net(), [] {});
  const torch::nn::Sequential traced = seeded_net();
  const torch::nn::Sequential trained_beside = seeded_net();
  std::atomic<bool> is_training = true;
  const auto keep_tracing = [&] {
    bool is_right = profile(traced, meta({4, 8})).flops.forward == net_flops;
    while (is_training) is_right = is_right && profile(traced, meta({4, 8})).flops.forward == net_flops;
    return is_right;
  };
  std::array tracers{std::async(std::launch::async, keep_tracing), std::async(std::launch::async, keep_tracing),
                     std::async(std::launch::async, keep_tracing)};
  const testing::Tensors disturbed = after_training(trained_beside, [] { std::this_thread::yield(); });
  is_training = false;
  for (std::future<bool>& tracer : tracers) CHECK(tracer.get());
  CHECK(testing::same(disturbed, undisturbed));
}

TEST_CASE("a trace that throws, in forward or in backward, leaves training as it was") {
  const testing::Tensors undisturbed = after_training(seeded_net(), [] {});
  torch::nn::Sequential net = seeded_net();
  const OfOne in_forward = [&](const at::Tensor& x) -> at::Tensor {
    net->forward(x);
    throw std::logic_error("in forward");
  };
  const OfOne in_backward = [&](const at::Tensor& x) {
    const at::Tensor y = net->forward(x);
    y.register_hook([](const at::Tensor& /*gradient*/) { throw std::logic_error("in backward"); });
    return y;
  };
  int calls = 0;
  const auto fail_to_trace = [&] {
    if (calls++ % 50 != 0) return;
    CHECK_THROWS_WITH(profile(in_forward, {.autocast = DType::BFloat16}, meta({4, 8})), "in forward");
    CHECK_THROWS_WITH(profile(in_backward, meta({4, 8})), "in backward");
    CHECK_THROWS_WITH(profile(net, meta({4, 9})), says("cannot multiply"));
  };
  CHECK(testing::same(after_training(net, fail_to_trace), undisturbed));
}

TEST_CASE("traces nest, and a thread that one starts does real work") {
  torch::nn::Sequential net = seeded_net();
  Count inner;
  float real = 0;
  const OfOne outer = [&](const at::Tensor& x) {
    const at::Tensor y = net->forward(x);
    inner = profile(net, x).flops.forward;
    std::thread([&] { real = torch::ones({3}).sum().item<float>(); }).join();
    return y + net->forward(x);
  };
  CHECK(profile(outer, meta({4, 8})).flops.forward == 2 * net_flops);
  CHECK(inner == net_flops);
  CHECK(real == 3);
}

TEST_CASE("a tensor that outlives its trace has sizes, and refuses all else") {
  at::Tensor kept;
  torch::nn::Sequential net = seeded_net();
  const OfOne leaking = [&](const at::Tensor& x) { return kept = net->forward(x); };
  static_cast<void>(symbolic_trace(leaking, meta({4, 8})));
  CHECK(kept.sizes() == at::IntArrayRef{4, 2});
  CHECK_THROWS_WITH(kept + 1, says("without data") && says("reset that member"));
  CHECK_THROWS_WITH(kept.backward(torch::ones({4, 2})), says("without data"));
  CHECK_THROWS_WITH(kept.data_ptr<float>(), says("without data"));
  CHECK_FALSE(net->parameters()[0].grad().defined());

  const OfOne later = [&](const at::Tensor& x) { return x.mm(kept); };
  CHECK(profile(later, meta({3, 4})).flops.forward == 2 * 3 * 4 * 2);
}

Int resident_bytes() {
  Int pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST_CASE("ten thousand traces take no more memory than a hundred") {
  const at::Tensor weight = torch::ones({3}).requires_grad_();
  const OfOne scale = [&](const at::Tensor& x) { return x * weight; };
  const auto trace = [&](int times) {
    for (; times > 0; --times) static_cast<void>(capture_step(scale, meta({3})));
    malloc_trim(0);
    return resident_bytes();
  };
  const Int before = trace(100);
  REQUIRE(before > 0);
  CHECK(trace(10'000) - before < 200'000);
  CHECK(weight.use_count() == 1);
}

}  // namespace
}  // namespace metafx
