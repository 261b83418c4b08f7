#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <string>
#include <vector>

#include "checks.hpp"
#include "real_step.hpp"

namespace metafx {
namespace {

template <class Module>
void check_against_a_real_step(Module model, const at::Tensor& input) {
  const Step step = capture_step(model, input);
  std::vector<std::string> kernels;
  for (const auto& node : step.joint.nodes()) {
    CHECK_FALSE(node.template is<Opaque>());
    if (node.is_call()) kernels.push_back(node.op().name());
  }
  const testing::RealStep real = testing::StepMeter::measure([&] {
    const at::Tensor loss = model->forward(input).sum();
    loss.backward();
  });
  CHECK_THAT(kernels, Catch::Matchers::Equals(real.kernels));

  // What differs is the 8 bytes of each plain number that LibTorch wraps in a tensor.
  const MemoryProfile memory = summarize(step).memory;
  const Int resident = memory.at_peak.parameters + memory.at_peak.buffers + memory.at_peak.inputs;
  CHECK_THAT(static_cast<double>(memory.peak_bytes - resident),
             Catch::Matchers::WithinAbs(static_cast<double>(real.peak_bytes), 64));
}

TEST_CASE("a small ResNet runs the predicted kernels, to the predicted peak") {
  check_against_a_real_step(models::ResNet(models::ResNetConfig{.blocks_per_stage = {2, 1}, .width = 4, .classes = 10}),
                            at::randn({3, 3, 32, 32}));
}

TEST_CASE("a small GPT-2 runs the predicted kernels, to the predicted peak") {
  for (const double dropout : {0.0, 0.1}) {  // fused attention, and plain
    const models::Gpt2Config config{
        .vocabulary = 100, .context = 32, .width = 24, .layers = 2, .heads = 3, .dropout = dropout};
    check_against_a_real_step(models::Gpt2(config), at::randint(100, {3, 20}, at::kLong));
  }
}

TEST_CASE("a small Llama runs the predicted kernels, to the predicted peak") {
  const models::LlamaConfig config{
      .vocabulary = 100, .width = 32, .hidden = 48, .layers = 2, .heads = 4, .key_value_heads = 2};
  check_against_a_real_step(models::Llama(config), at::randint(100, {3, 20}, at::kLong));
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
  const testing::RealStep real = testing::StepMeter::measure(
      [&] { result = profile(without_data<models::Llama>(), meta({4, 2048}, DType::Int64)); });
  CHECK(real.peak_bytes < 1000);

  const Int in_matrices = (32 * ((Int{4} * 4096 * 4096) + (Int{3} * 4096 * 11008))) + (Int{4096} * 32000);
  const Int attention = Int{32} * 4 * 4 * 2048 * 2048 * 4096;
  CHECK(result.parameters == in_matrices + (Int{32000} * 4096) + (Int{65} * 4096));
  CHECK(result.flops.forward == (2 * in_matrices * 4 * 2048) + attention);
  CHECK(result.flops.backward == result.flops.forward * 2);
}

}  // namespace
}  // namespace metafx
