#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <map>
#include <metafx/device/cuda_choice.hpp>
#include <metafx/device/roofline.hpp>
#include <metafx/step.hpp>
#include <metafx/step/footprint.hpp>
#include <metafx/step/optimizer.hpp>
#include <random>

#include "checks.hpp"

namespace metafx {
namespace {

using Catch::Matchers::WithinRel;

constexpr Int mebibyte = Int{1} << 20U;

TEST_CASE("the caching allocator rounds requests, and takes segments by their size") {
  const auto after = [](Int bytes) {
    CachingAllocator allocator;
    allocator.allocate(bytes);
    return std::pair(allocator.allocated_bytes(), allocator.reserved_bytes());
  };
  CHECK(after(1) == std::pair(Int{512}, 2 * mebibyte));
  CHECK(after(mebibyte) == std::pair(mebibyte, 2 * mebibyte));
  CHECK(after(mebibyte + 1) == std::pair(mebibyte + 512, 20 * mebibyte));
  CHECK(after(10 * mebibyte) == std::pair(10 * mebibyte, 10 * mebibyte));
  // A rest of more than 1 MiB is split off, and a smaller one is charged to the block.
  CHECK(after((10 * mebibyte) + 512) == std::pair((10 * mebibyte) + 512, 12 * mebibyte));
  CHECK(after(11 * mebibyte) == std::pair(12 * mebibyte, 12 * mebibyte));
}

TEST_CASE("the caching allocator reuses the smallest block that fits, and frees its cache only under pressure") {
  CachingAllocator allocator(100 * mebibyte);
  const auto take = [&](Int mebibytes) { return allocator.allocate(mebibytes * mebibyte); };
  const auto large = take(40).value();
  const auto small = take(30).value();
  allocator.free(large);
  allocator.free(small);
  CHECK(take(12) == small);
  CHECK(allocator.reserved_bytes() == 70 * mebibyte);
  // The segment of 40 goes back, and that of 30 cannot.
  CHECK(take(60).has_value());
  CHECK(allocator.reserved_bytes() == 90 * mebibyte);
  CHECK_FALSE(take(20).has_value());
  allocator.free(small);
  CHECK(take(30) == small);
  CHECK_THROWS_WITH(allocator.free(small + 512), says("no block"));
}

TEST_CASE("the caching allocator's blocks never overlap, and all merge again") {
  std::mt19937_64 engine(1);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  CachingAllocator allocator;
  std::map<Int, Int> live;
  for (int step = 0; step < 3000; ++step) {
    const auto bytes = static_cast<Int>(1 + (engine() % (std::uint64_t{1} << (engine() % 26))));
    const auto added = live.emplace(allocator.allocate(bytes).value(), bytes).first;
    REQUIRE((std::next(added) == live.end() || added->first + bytes <= std::next(added)->first));
    REQUIRE((added == live.begin() || std::prev(added)->first + std::prev(added)->second <= added->first));
    while (live.size() > engine() % 200) {
      allocator.free(live.extract(std::next(live.begin(), static_cast<Int>(engine() % live.size()))).key());
    }
  }
  for (const auto& block : live) allocator.free(block.first);
  allocator.empty_cache();
  CHECK((allocator.allocated_bytes() == 0 && allocator.reserved_bytes() == 0));
}

struct Toy : CudaDevice {
  static constexpr auto name = "toy";
  static constexpr FlopRates flops{.float32 = 1e9, .tf32 = 2e9, .float16 = 4e9};
  static constexpr double bandwidth = 1e9;
};

TEST_CASE("a kernel's roofline time is that of its FLOPs or of its bytes") {
  const auto seconds = [](const AnyOp& op, std::vector<MetaTensor> operands) {
    operands.resize(op.padded_count(operands.size()));
    return detail::roofline_seconds(op, operands, infer(op, operands), Toy{}).value() * 1e9;
  };
  const MetaTensor half = meta({100, 100}, DType::BFloat16);
  CHECK_THAT(seconds(ops::Mm{}, {meta({100, 100}), meta({100, 100})}), WithinRel(2e6));
  CHECK_THAT(seconds(ops::Mm{}, {half, half}), WithinRel(0.5e6));
  CHECK_THAT(seconds(ops::Convolution{}, {meta({1, 100, 100}), meta({100, 100, 1})}), WithinRel(1e6));
  CHECK_THAT(seconds(ops::Mm{}, {meta({1, 100}), meta({100, 100})}), WithinRel(4.0 * 10200));
  CHECK_THAT(seconds(ops::Relu{}, {half}), WithinRel(4e4));
  CHECK_FALSE(detail::roofline_seconds(Opaque{"mine::op"}, {}, {}, Toy{}).has_value());
}

// Two bfloat16 matrices of 8 and 2 MiB, whose gradients backward makes at once.
Graph<> two_parameters(const StepOptions& options) {
  Graph joint;
  std::vector<Operand> gradients;
  for (const Int rows : {4096, 1024}) {
    const Value weight = joint.placeholder("w", meta({rows, 1024}, DType::BFloat16), Role::Parameter);
    const Value gradient = joint.call_function(ops::Neg{}, {weight}, {.phase = Phase::Backward});
    joint.annotations().gradients.push_back({gradient, weight.node});
    gradients.emplace_back(gradient);
  }
  joint.output(gradients);
  detail::add_optimizer(joint, options);
  return joint;
}

TEST_CASE("an optimizer's state and temporaries are as arithmetic has them") {
  const auto peak = [](const StepOptions& options) {
    return Liveness(two_parameters(options), options.zero).peak_bytes() / mebibyte;
  };
  using enum Optimizer;
  CHECK(peak({.optimizer = Sgd}) == 20);
  CHECK(peak({.optimizer = Momentum}) == 30);
  CHECK(peak({.optimizer = AdamW}) == 40 + (2 * 8));
  CHECK(peak({.optimizer = Adam, .foreach = true}) == 40 + 10);
  // Three float32 copies of all, and the gradient and two temporaries of the larger.
  CHECK(peak({.optimizer = Adam, .master_weights = true}) == 20 + 60 + (3 * 16));
  CHECK(peak({.optimizer = Adam, .foreach = true, .master_weights = true}) == 20 + 60 + (2 * 20));
  // From stage 2 on a rank has one gradient whole, and in stage 3 one parameter.
  CHECK(peak({.optimizer = Momentum, .zero = {1, 2}}) == 10 + 10 + 5);
  CHECK(peak({.optimizer = Momentum, .zero = {2, 2}}) == 10 + 5 + 5 + 8);
  CHECK(peak({.optimizer = Momentum, .zero = {3, 2}}) == 5 + 5 + 5 + 16);
  CHECK(peak({.optimizer = Momentum, .zero = {3, 1}}) == 30);
}

TEST_CASE("a GPU's footprint has the allocator's segments and the context") {
  const Graph joint = two_parameters({.optimizer = Optimizer::Momentum});
  const detail::Footprint footprint(joint, Liveness(joint), Toy{});
  CHECK(footprint.replay() == CudaMemory{30 * mebibyte, 40 * mebibyte, 0, Toy::context_bytes});
  CHECK(footprint.fits(Toy::context_bytes + (40 * mebibyte)));
  CHECK_FALSE(footprint.fits(Toy::context_bytes + (39 * mebibyte)));
  CHECK(footprint.least_capacity() == Toy::context_bytes + (40 * mebibyte));
  CHECK(detail::Footprint(joint, Liveness(joint), Cpu{}).least_capacity() == 30 * mebibyte);
}

TEST_CASE("CUDA's attention kernel is chosen by dtype, head size, mask and heads") {
  using enum detail::AttentionKernel;
  const auto chosen = [](DType dtype, Int head, const auto& change, int capability = 90) {
    const MetaTensor tensor = meta({2, 4, 16, head}, dtype);
    detail::AttentionCall call{{}, tensor, tensor, tensor, {}};
    change(call);
    return detail::attention_kernel(call, capability);
  };
  const auto as_is = [](auto&) {};
  const auto masked = [](auto& call) { call.mask = meta({16, 16}, DType::Bool); };
  const auto grouped = [](auto& call) {
    call.settings.enable_gqa = true;
    call.key.sizes[1] = call.value.sizes[1] = 2;
  };
  const auto oblong_causal = [](auto& call) {
    call.settings.is_causal = true;
    call.query.sizes[2] = 8;
  };
  CHECK(chosen(DType::BFloat16, 64, as_is) == Flash);
  CHECK(chosen(DType::Float16, 13, as_is) == Flash);
  CHECK(chosen(DType::Float16, 64, grouped) == Flash);
  CHECK(chosen(DType::Float16, 64, as_is, 75) == Efficient);
  CHECK(chosen(DType::Float16, 264, as_is) == Efficient);
  CHECK(chosen(DType::Float16, 64, masked) == Efficient);
  CHECK(chosen(DType::Float16, 64, oblong_causal) == Efficient);
  CHECK(chosen(DType::Float32, 12, as_is) == Efficient);
  CHECK(chosen(DType::Float16, 12, masked) == Math);
  CHECK(chosen(DType::Float32, 64, grouped) == Math);
  CHECK(chosen(DType::Float64, 64, as_is) == Math);
}

TEST_CASE("an amount of memory is read exactly, or refused with the cause") {
  CHECK(parse_bytes("80GB") == 80'000'000'000);
  CHECK(parse_bytes(" 80 GiB ") == Int{80} << 30U);
  CHECK(parse_bytes("79.5gb") == 79'500'000'000);
  CHECK(parse_bytes("1.001kB") == 1001);
  CHECK(parse_bytes("4096") == 4096);
  CHECK(parse_bytes("12 bytes") == 12);
  const std::map<const char*, const char*> refused{
      {"80G", "decimal or binary"},  {"80Gb", "bits"},
      {"79,5GB", "comma"},           {"-1GB", "negative"},
      {"0", "less than a byte"},     {"79.5", "add a unit"},
      {"", "not start with"},        {"nan", "not start with"},
      {"1.2.3GB", "not start with"}, {"80 GB GB", "not known"},
      {"1e9", "not known"},          {"50%", "not known"},
      {"99999PB", "more than"},      {"99999999999999999999999", "too many digits"}};
  for (const auto& refusal : refused) CHECK_THROWS_WITH(parse_bytes(refusal.first), says(refusal.second));
}

}  // namespace
}  // namespace metafx
