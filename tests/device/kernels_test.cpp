#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <metafx/device/kernels/cpu_scratch.hpp>
#include <metafx/device/kernels/cuda_scratch.hpp>
#include <metafx/device/kernels/streaming_time.hpp>
#include <metafx/measure/fit.hpp>
#include <metafx/step.hpp>
#include <numeric>
#include <random>
#include <set>

#include "checks.hpp"

namespace metafx::kernels_test {
namespace {

using Catch::Matchers::WithinRel;
using enum DType;

double seconds(const AnyOp& op, std::vector<MetaTensor> operands, const AnyDevice& device = H100{}, bool tf32 = false) {
  const KernelCase kernel = detail::kernel_case(op, std::move(operands));
  return kernel_seconds(op, kernel.operands, kernel.results, device, tf32);
}

Int scratch(const AnyOp& op, std::vector<MetaTensor> operands) {
  const KernelCase kernel = detail::kernel_case(op, std::move(operands));
  const std::vector<Int> blocks = scratch_blocks(op, kernel.operands, kernel.results, H100{});
  return std::reduce(blocks.begin(), blocks.end());
}

std::vector<MetaTensor> linear(Int rows, Int outputs, Int inputs, DType dtype = BFloat16) {
  return {meta({rows, inputs}, dtype), ops::T::infer(meta({outputs, inputs}, dtype))};
}

MetaTensor heads(Int batch, Int count, Int length, Int size = 128) {
  return ops::Transpose{{}, 1, 2}.infer(meta({batch, length, count, size}, BFloat16));
}

// NVIDIA measured the first five for its aiconfigurator, and the authors of NeuSight the last two.
TEST_CASE("kernels take about as long as they were measured to") {
  const auto near = [](double milliseconds) { return WithinRel(milliseconds / 1e3, 0.12); };
  CHECK_THAT(seconds(ops::Mm{}, linear(8192, 4096, 4096)), near(0.3535));
  CHECK_THAT(seconds(ops::Mm{}, linear(1, 8192, 8192)), near(0.0477));
  CHECK_THAT(seconds(ops::Mm{}, linear(8192, 8192, 8192), A100{}), near(4.28));
  const std::vector grouped{heads(4, 32, 8192), heads(4, 8, 8192), heads(4, 8, 8192)};
  CHECK_THAT(seconds(ops::CudnnAttention{.is_causal = true}, grouped), near(4.082));
  CHECK_THAT(seconds(ops::FlashAttention{.is_causal = true}, grouped, A100{}), near(12.943));
  CHECK_THAT(seconds(ops::Mm{}, linear(32'768, 1024, 4096, Float32)), near(5.372));
  CHECK_THAT(seconds(ops::Relu{}, {meta({Int{1} << 28U})}, A100PCIe{}), near(1.289));
}

TEST_CASE("no product is quicker than its roofline, on any device") {
  std::mt19937_64 engine(3);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  const auto size = [&] { return static_cast<Int>(1 + (engine() % (std::uint64_t{2} << (engine() % 15)))); };
  for (const AnyDevice& device : shipped_devices()) {
    for (const DType dtype : {Float64, Float32, Float16, BFloat16, Float32, BFloat16}) {
      const KernelCase kernel = detail::kernel_case(ops::Mm{}, linear(size(), size(), size(), dtype));
      INFO(device.name << ' ' << kernel.name());
      CHECK(seconds(kernel.op, kernel.operands, device) >
            detail::roofline_seconds(kernel.op, kernel.operands, kernel.results, device));
    }
  }
}

TEST_CASE("a product pays for a wave that is nearly empty, for odd rows, and for a dtype without tensor cores") {
  // The first has one largest tile for each of the 132 processors.
  const double one_wave = seconds(ops::Mm{}, linear(Int{11} * 256, Int{12} * 128, 1024));
  CHECK(seconds(ops::Mm{}, linear((Int{11} * 256) + 1, Int{12} * 128, 1024)) > 1.2 * one_wave);
  CHECK(seconds(ops::Mm{}, linear(8192, 50'257, 768)) > 3 * seconds(ops::Mm{}, linear(8192, 50'304, 768)));
  const std::vector floats = linear(4096, 4096, 4096, Float32);
  CHECK(seconds(ops::Mm{}, floats) > 5 * seconds(ops::Mm{}, floats, H100{}, true));
  CHECK(seconds(ops::Mm{}, floats, T4{}) == seconds(ops::Mm{}, floats, T4{}, true));
  CHECK(seconds(ops::Mm{}, linear(4096, 4096, 4096), T4{}) >
        5 * seconds(ops::Mm{}, linear(4096, 4096, 4096, Float16), T4{}));
}

TEST_CASE("attention skips what a causal mask hides, and its kernels differ") {
  const std::vector inputs(3, heads(4, 32, 8192));
  const double full = seconds(ops::FlashAttention{}, inputs);
  CHECK_THAT(seconds(ops::FlashAttention{.is_causal = true}, inputs), WithinRel(full / 2, 0.06));
  CHECK(seconds(ops::CudnnAttention{}, inputs) < 0.7 * full);
  CHECK(seconds(ops::EfficientAttention{}, inputs) > 1.5 * full);
  CHECK(seconds(ops::FlashAttention{.dropout_p = 0.1}, inputs) > full);
}

TEST_CASE("casts, broadcasts and transpositions slow a kernel that only streams") {
  const MetaTensor rows = meta({8192, 8192}, BFloat16);
  const double plain = seconds(ops::Clone{}, {rows});
  CHECK(seconds(ops::Mul{}, {rows, meta({8192}, BFloat16)}) > 1.5 * plain);
  CHECK(seconds(ops::Clone{MemoryFormat::Contiguous}, {ops::T::infer(rows)}) > 3 * plain);
  CHECK(seconds(ops::ToCopy{Float32}, {rows}) > seconds(ops::ToCopy{BFloat16}, {cast(rows, Float32)}));
  // As T5's position bias, it has its heads innermost: each element then costs a line of memory.
  const MetaTensor scores = meta({16, 2048, 2048});
  CHECK_THAT(seconds(ops::InPlace<ops::Add>{}, {scores, scores.as_strided(scores.sizes, {1, Int{16} * 2048, 16})}),
             WithinRel(seconds(ops::InPlace<ops::Add>{}, {scores, scores}) * (4 + 64 + 4) / 12, 0.05));
  CHECK(seconds(ops::T{}, {rows}) == 0);
  CHECK(kernel_seconds(Opaque{"mine::op"}, {&rows, 1}, {&rows, 1}, H100{}) == plain);
}

TEST_CASE("a convolution on tensor cores pays for channels first, in time and in scratch space") {
  const ops::Convolution convolution{.padding = {1}};
  const auto operands = [](MemoryFormat format) {
    return std::vector{meta({64, 64, 56, 56}, Float16, format), meta({64, 64, 3, 3}, Float16, format)};
  };
  CHECK(seconds(convolution, operands(MemoryFormat::Contiguous)) >
        1.3 * seconds(convolution, operands(MemoryFormat::ChannelsLast)));
  CHECK(scratch(convolution, operands(MemoryFormat::Contiguous)) == 2 * 64 * 64 * ((2 * 56 * 56) + 9));
  CHECK(scratch(convolution, operands(MemoryFormat::ChannelsLast)) == 0);
}

TEST_CASE("CUDA's backward kernels hold what their source allocates") {
  const MetaTensor scores = meta({8, 100, 100});
  CHECK(scratch(ops::SoftmaxBackward<false>{}, {scores, scores}) == scores.nbytes());
  CHECK(scratch(ops::SoftmaxBackward<true>{}, {scores, scores}) == 0);
  CHECK(scratch(ops::SoftmaxKernel<false>{}, {ops::Transpose{{}, 1, 2}.infer(scores)}) == scores.nbytes());

  // The sums of rows and the queries' gradient in float32, for 256 rows; then keys and values for all 8 heads.
  const MetaTensor query = heads(2, 8, 200, 64);
  const MetaTensor state = meta({}, UInt64);
  const auto flash = [&](const MetaTensor& key) {
    return scratch(ops::FlashAttentionBackward{},
                   {query, query, key, key, query, meta({2, 8, 200}), {}, {}, state, state});
  };
  CHECK(flash(query) == 2 * 8 * 256 * (1 + 64) * 4);
  CHECK(flash(heads(2, 2, 200, 64)) == flash(query) + (2 * query.nbytes()));
}

TEST_CASE("the models of kernels name only ops that there are") {
  std::set<std::string_view> known;
  for (const auto& [name, overload] : OpTable::of<>().overloads())
    known.insert(name.ends_with('_') ? name.substr(0, name.size() - 1) : name);
  std::vector<std::string_view> unknown;
  const auto look_up = [&](const auto& table) {
    for (const auto& entry : table.entries()) {
      if (!known.contains(entry.first)) unknown.push_back(entry.first);
    }
  };
  look_up(detail::streams());
  look_up(detail::cpu::scratch_rules());
  look_up(detail::cuda::scratch_rules());
  CHECK(detail::join(unknown).empty());
}

TEST_CASE("a fit finds the constants that made the times, in spite of an outlier") {
  AnyDevice truth = A100{};
  truth.kernels.launch_seconds = 9e-6;
  truth.kernels.stream_share = 0.5;
  std::vector<detail::TimedKernels> samples;
  for (Int size = 1000; size < 1'000'000'000; size *= 2)
    samples.push_back(
        {{detail::kernel_case(ops::Relu{}, {meta({size})})}, seconds(ops::Relu{}, {meta({size})}, truth)});
  samples.back().seconds *= 10;
  AnyDevice fitted = A100{};
  detail::fit(fitted, samples, {&KernelConstants::launch_seconds, &KernelConstants::stream_share});
  CHECK_THAT(fitted.kernels.launch_seconds, WithinRel(9e-6, 0.02));
  CHECK_THAT(fitted.kernels.stream_share, WithinRel(0.5, 0.02));
}

}  // namespace
}  // namespace metafx::kernels_test
