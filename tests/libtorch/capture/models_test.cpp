#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <string>
#include <vector>

#include "checks.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

template <class Forward, class Model, class... Inputs>
void check_against_a_real_step(Forward forward, Model& model, const Inputs&... inputs) {
  const Step step = capture_step(model, inputs...);
  std::vector<std::string> kernels;
  for (const auto& node : step.joint.nodes()) {
    CHECK_FALSE(node.template is<Opaque>());
    if (node.is_call()) kernels.push_back(node.op().name());
  }
  testing::RealStep real = testing::measure([&] {
    const at::Tensor loss = forward(inputs...).sum();
    loss.backward();
  });
  std::erase(real.kernels, "equal");  // a trace answers it without a node
  CHECK_THAT(kernels, Catch::Matchers::Equals(real.kernels));

  // What differs is the 8 bytes of each plain number that LibTorch wraps in a tensor.
  const MemoryProfile memory = summarize(step).memory;
  const Int resident = memory.at_peak.parameters + memory.at_peak.buffers + memory.at_peak.inputs;
  CHECK_THAT(static_cast<double>(memory.peak_bytes - resident),
             Catch::Matchers::WithinAbs(static_cast<double>(real.peak_bytes), 64));
}

template <class Module, class... Inputs>
void check_module(Module model, const Inputs&... inputs) {
  check_against_a_real_step([&](const auto&... given) { return model->forward(given...); }, model, inputs...);
}

template <class Callable, class... Inputs>
void check_callable(Callable callable, const Inputs&... inputs) {
  check_against_a_real_step(callable, callable, inputs...);
}

TEST_CASE("LibTorch's own layers run the predicted kernels, to the predicted peak") {
  namespace nn = torch::nn;
  const at::Tensor sequence = at::randn({6, 2, 16});
  SECTION("a transformer") {
    check_module(nn::Transformer(nn::TransformerOptions(16, 2, 1, 1).dim_feedforward(24)), sequence,
                 at::randn({6, 2, 16}));
  }
  SECTION("attention to one tensor, passed three times") {
    nn::MultiheadAttention attention(16, 4);
    check_callable([&](const auto&... qkv) { return std::get<0>(attention(qkv...)); }, sequence, sequence, sequence);
  }
  SECTION("an RNN with a loss") {
    nn::RNN rnn(16, 8);
    check_callable(
        [&](const at::Tensor& x, const at::Tensor& classes) {
          return nn::functional::cross_entropy(std::get<0>(rnn(x))[-1], classes);
        },
        sequence, at::zeros({2}, at::kLong));
  }
  SECTION("an image decoder") {
    check_module(nn::Sequential(nn::ReflectionPad2d(1), nn::Conv2d(3, 8, 3), nn::InstanceNorm2d(8), nn::PReLU(),
                                nn::Dropout2d(), nn::ConvTranspose2d(8, 4, 2), nn::GroupNorm(2, 4), nn::AvgPool2d(2),
                                nn::PixelShuffle(2), nn::Tanh()),
                 at::randn({2, 3, 8, 8}));
  }
}

TEST_CASE("a small ResNet runs the predicted kernels, to the predicted peak") {
  check_module(models::ResNet(models::ResNetConfig{.blocks_per_stage = {2, 1}, .width = 4, .classes = 10}),
               at::randn({3, 3, 32, 32}));
}

TEST_CASE("a small GPT-2 runs the predicted kernels, to the predicted peak") {
  for (const double dropout : {0.0, 0.1}) {  // fused attention, and plain
    const models::Gpt2Config config{
        .vocabulary = 100, .context = 32, .width = 24, .layers = 2, .heads = 3, .dropout = dropout};
    check_module(models::Gpt2(config), at::randint(100, {3, 20}, at::kLong));
  }
}

TEST_CASE("a small Llama runs the predicted kernels, to the predicted peak") {
  const models::LlamaConfig config{
      .vocabulary = 100, .width = 32, .hidden = 48, .layers = 2, .heads = 4, .key_value_heads = 2};
  check_module(models::Llama(config), at::randint(100, {3, 20}, at::kLong));
}

TEST_CASE("ResNet-50 has torchvision's parameters and operations") {
  const Profile result = profile(without_data<models::ResNet>(), meta({1, 3, 224, 224}));
  CHECK(result.parameters == 25'557'032);
  CHECK(result.flops.forward == 2 * Int{4'089'184'256});
  // Backward is twice forward, except that the image needs no gradient.
  CHECK(result.flops.backward + (Int{2} * 64 * 112 * 112 * 3 * 7 * 7) == result.flops.forward * 2);
}

TEST_CASE("Llama-2-7B is built and profiled without allocating") {
  Profile result;
  const testing::RealStep real =
      testing::measure([&] { result = profile(without_data<models::Llama>(), meta({4, 2048}, DType::Int64)); });
  CHECK(real.peak_bytes < 1000);

  const Int in_matrices = (32 * ((Int{4} * 4096 * 4096) + (Int{3} * 4096 * 11008))) + (Int{4096} * 32000);
  const Int attention = Int{32} * 4 * 4 * 2048 * 2048 * 4096;
  CHECK(result.parameters == in_matrices + (Int{32000} * 4096) + (Int{65} * 4096));
  CHECK(result.flops.forward == (2 * in_matrices * 4 * 2048) + attention);
  CHECK(result.flops.backward == result.flops.forward * 2);
}

}  // namespace
}  // namespace metafx
