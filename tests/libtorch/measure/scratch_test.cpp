// The CPU's scratch space, against the real allocator.

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <metafx/libtorch.hpp>
#include <metafx/measure/fit.hpp>
#include <models/resnet.hpp>
#include <numeric>

#include "checks.hpp"

namespace metafx::scratch_test {
namespace {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

AnyDevice this_cpu() {
  AnyDevice cpu;
  cpu.processors = at::get_num_threads();
  return cpu;
}

// oneDNN also has a little of its own for each thread, which differs between processors.
void check_scratch(const AnyOp& op, std::vector<MetaTensor> operands) {
  const KernelCase kernel = detail::kernel_case(op, std::move(operands));
  KernelRunner runner(kernel, {.rotation_bytes = 1});
  const TensorGauge gauge;
  const std::vector<c10::IValue> results = runner();
  const auto real = static_cast<double>(gauge.peak_bytes() - gauge.bytes());
  const std::vector<Int> blocks = scratch_blocks(op, kernel.operands, kernel.results, this_cpu());
  INFO(kernel.name());
  CHECK_THAT(static_cast<double>(std::reduce(blocks.begin(), blocks.end())),
             WithinRel(real, 0.1) || WithinAbs(real, 4096.0 * at::get_num_threads()));
}

TEST_CASE("kernels copy operands that do not suit them, and no others") {
  const MetaTensor dense = meta({64, 32, 100});
  for (const MetaTensor& x :
       {dense, dense.as_strided(dense.sizes, {1, 64, 2048}), dense.as_strided(dense.sizes, {0, 0, 0})}) {
    check_scratch(ops::SoftmaxKernel<false>{}, {x});
    check_scratch(ops::SoftmaxBackward<false>{}, {x, dense});
    check_scratch(ops::SoftmaxBackward<true>{}, {x, dense});
    check_scratch(ops::NativeLayerNorm{.normalized_shape = {100}}, {x});
    check_scratch(ops::MaxPool<2, true>{.kernel_size = {2}}, {x});
    check_scratch(ops::EmbeddingDenseBackward{.num_weights = 50}, {x, meta({64, 32}, DType::Int64)});
    check_scratch(ops::Sort{}, {x});
  }
  const MetaTensor matrix = meta({512, 300});
  check_scratch(ops::Mm{}, {matrix.as_strided(matrix.sizes, {0, 0}), meta({300, 70})});
  check_scratch(ops::Mm{}, {ops::T::infer(matrix), meta({512, 70})});
}

TEST_CASE("casts and reduced losses take whole tensors") {
  const MetaTensor x = meta({256, 1000});
  const MetaTensor half = cast(x, DType::BFloat16);
  check_scratch(ops::Mul{}, {x, half});
  check_scratch(ops::Mul{}, {cast(x, DType::Int64), wrapped_number(0.5)});
  check_scratch(ops::InPlace<ops::Add>{}, {half, x});
  check_scratch(ops::Mean{.dim = Dims{1}}, {half});
  check_scratch(ops::Sum{}, {cast(x, DType::Bool)});
  check_scratch(ops::MseLoss{}, {x, x});
  check_scratch(ops::Logsumexp{.dim = {1}}, {x});
}

TEST_CASE("convolutions take blocked copies, or columns") {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const MetaTensor input = meta({4, 64, 56, 56}, dtype);
    const MetaTensor weight = meta({96, 64, 3, 3}, dtype);
    check_scratch(ops::Convolution{.padding = {1}}, {input, weight});
    check_scratch(ops::ConvolutionBackward{.padding = {1}, .output_mask = {true, true, false}},
                  {meta({4, 96, 56, 56}, dtype), input, weight});
  }
  check_scratch(ops::Convolution{.padding = {1}, .groups = 64}, {meta({4, 64, 56, 56}), meta({64, 1, 3, 3})});
}

struct Recurrent : torch::nn::Module {
  torch::nn::LSTM lstm = register_module("lstm", torch::nn::LSTM(torch::nn::LSTMOptions(128, 256).num_layers(2)));
  at::Tensor forward(const at::Tensor& x) { return std::get<0>(lstm(x)); }
};

TEST_CASE("a step's allocated bytes are those of the real allocator") {
  const auto check = [](const auto& model, const at::Tensor& x, double least_added) {
    GraphModule traced = symbolic_trace(model, x);
    const MemoryProfile predicted = profile(traced, {.device = this_cpu(), .loss = Loss::Sum}, x).memory;
    const auto real = static_cast<double>(run_step(traced, {x}).allocated_bytes.value());
    CHECK_THAT(static_cast<double>(predicted.allocated_bytes), WithinRel(real, 0.02));
    CHECK(real > (1 + least_added) * static_cast<double>(predicted.peak_bytes));
  };
  namespace nn = torch::nn;
  check(nn::Sequential(nn::Conv3d(nn::Conv3dOptions(16, 32, 3).padding(1)), nn::BatchNorm3d(32), nn::ReLU(),
                       nn::Conv3d(nn::Conv3dOptions(32, 32, 3).padding(1))),
        torch::rand({2, 16, 8, 32, 32}), 0.1);
  check(std::make_shared<Recurrent>(), torch::rand({40, 16, 128}), 0.1);
}

TEST_CASE("a verdict and a plan leave room for scratch space") {
  const models::ResNet resnet(models::ResNetConfig{.blocks_per_stage = {2, 2}, .width = 16, .classes = 10});
  const at::Tensor x = torch::rand({4, 3, 64, 64});
  const MemoryProfile needed = profile(resnet, {.loss = Loss::Sum}, x).memory;
  AnyDevice tight;
  tight.memory_bytes = needed.allocated_bytes - 1;
  REQUIRE(needed.peak_bytes < tight.memory_bytes);
  CHECK(profile(resnet, {.device = tight, .loss = Loss::Sum}, x).memory.fits == false);

  GraphModule traced = symbolic_trace(resnet, x);
  const Int budget = needed.peak_bytes * 3 / 4;
  const Plan plan = make_plan(traced, budget);
  CHECK((plan.peak_bytes < plan.allocated_bytes && plan.allocated_bytes <= budget));
  traced.apply_plan(plan);
  CHECK_THAT(static_cast<double>(run_step(traced, {x}).allocated_bytes.value()),
             WithinRel(static_cast<double>(plan.allocated_bytes), 0.03));
}

}  // namespace
}  // namespace metafx::scratch_test
