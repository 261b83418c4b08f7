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

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

constexpr Int mebibyte = Int{1} << 20U;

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
    return Liveness(two_parameters(options)).peak_bytes() / mebibyte;
  };
  using enum Optimizer;
  CHECK(peak({.optimizer = Sgd}) == 20);
  CHECK(peak({.optimizer = Momentum}) == 30);
  CHECK(peak({.optimizer = AdamW}) == 40 + (2 * 8));
  CHECK(peak({.optimizer = Adam, .foreach = true}) == 40 + 10);
  // Three float32 copies of all, and the gradient and two temporaries of the larger.
  CHECK(peak({.optimizer = Adam, .master_weights = true}) == 20 + 60 + (3 * 16));
  CHECK(peak({.optimizer = Adam, .foreach = true, .master_weights = true}) == 20 + 60 + (2 * 20));
}

TEST_CASE("a GPU's footprint has the allocator's segments and the context") {
  const Graph joint = two_parameters({.optimizer = Optimizer::Momentum});
  const detail::Footprint footprint(detail::memory_use(joint, Toy{}), {.device = Toy{}});
  CHECK(footprint.replay() == CudaMemory{30 * mebibyte, 40 * mebibyte, 0, Toy::context_bytes});
  CHECK(footprint.fits(Toy::context_bytes + (40 * mebibyte)));
  CHECK_FALSE(footprint.fits(Toy::context_bytes + (39 * mebibyte)));
  CHECK(footprint.least_capacity() == Toy::context_bytes + (40 * mebibyte));
  CHECK(detail::Footprint(detail::memory_use(joint, {}), {}).least_capacity() == 30 * mebibyte);
}

// Blocks of random sizes and lives, of which every fourth stays once it is made.
detail::MemoryUse random_use(AnyNode node, std::mt19937_64& engine) {
  using enum detail::Allocation::Purpose;
  constexpr std::size_t positions = 24;
  detail::MemoryUse use{.nodes = std::vector(positions, node)};
  for (std::size_t first = 0; first < positions; ++first) {
    const auto bytes = static_cast<Int>(10 + (engine() % 200)) * mebibyte;
    use.allocations.push_back(
        {bytes, first, first + (engine() % (positions - first)), engine() % 4 == 0 ? Resident : Tensor});
  }
  return use;
}

// How often the allocator frees its cache in each step of a job, which ends where it runs out of memory.
std::vector<Int> retries_by_step(const detail::MemoryUse& use, Int capacity, std::size_t steps) {
  CachingAllocator allocator(capacity - Toy::context_bytes);
  std::vector<std::optional<Int>> held(use.allocations.size());
  std::vector<Int> retries;
  while (retries.size() < steps) {
    const Int before = allocator.retries();
    for (std::size_t position = 0; position < held.size(); ++position) {
      if (!held[position]) held[position] = allocator.allocate(use.allocations[position].bytes);
      if (!held[position]) return retries;
      for (std::size_t block = 0; block <= position; ++block) {
        if (use.allocations[block].is_freed() && use.allocations[block].last == position)
          allocator.free(std::exchange(held[block], std::nullopt).value());
      }
    }
    retries.push_back(allocator.retries() - before);
  }
  return retries;
}

TEST_CASE("a step that fits goes on fitting, and comes to leave the allocator's cache alone") {
  constexpr std::size_t steps = 30;
  const Graph joint = two_parameters({});
  std::mt19937_64 engine(5);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  int fitting = 0;
  int ending_late = 0;
  for (int round = 0; round < 300; ++round) {
    const detail::MemoryUse use = random_use(*joint.nodes().begin(), engine);
    const detail::Footprint footprint(use, {.device = Toy{}});
    const Int capacity = Toy::context_bytes + (footprint.peak_bytes() * 11 / 10);
    const std::vector<Int> retries = retries_by_step(use, capacity, steps);
    ending_late += int{retries.size() >= 2 && retries.size() < steps};
    if (!footprint.fits(capacity)) continue;
    ++fitting;
    CHECK((retries.size() == steps && retries.back() == 0));
  }
  CHECK(fitting > 50);
  CHECK(ending_late > 20);
}

TEST_CASE("CUDA's attention kernel is chosen by dtype, head size, mask and heads") {
  using enum detail::AttentionKernel;
  const auto chosen = [](DType dtype, Int head, const auto& change, int capability = 80) {
    const MetaTensor tensor = meta({2, 4, 16, head}, dtype);
    detail::AttentionCall call{{}, tensor, tensor, tensor, {}};
    change(call);
    return detail::attention_kernel(call, capability, detail::usual_attention_order(capability));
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
  CHECK(chosen(DType::BFloat16, 64, as_is, 75) == Math);

  const auto grouped_and_masked = [&](auto& call) {
    grouped(call);
    masked(call);
  };
  CHECK(chosen(DType::BFloat16, 64, grouped_and_masked) == Math);
  CHECK(chosen(DType::BFloat16, 64, grouped_and_masked, 90) == Cudnn);
  CHECK(chosen(DType::BFloat16, 64, as_is, 100) == Cudnn);
  CHECK(chosen(DType::BFloat16, 64, as_is, 120) == Flash);
  CHECK(chosen(DType::BFloat16, 160, as_is, 90) == Flash);
  CHECK(chosen(DType::BFloat16, 64, [](auto& call) { call.settings.dropout_p = 0.1; }, 90) == Flash);
  CHECK(chosen(DType::BFloat16, 64, [](auto& call) { call.settings.dropout_p = 0.25; }, 90) == Cudnn);
  CHECK(chosen(DType::BFloat16, 64, [](auto& call) { call.mask = meta({16, 16}).with_grad(); }, 90) == Efficient);
  CHECK(chosen(DType::Float32, 64, as_is, 90) == Efficient);

  const int release = std::exchange(detail::libtorch_release, 214);
  CHECK(chosen(DType::Float32, 64, grouped) == Efficient);
  detail::libtorch_release = release;
  const MetaTensor wide = meta({2, 4, 16, 64}, DType::Float64);
  CHECK_THROWS_WITH(detail::attention_kernel({{}, wide, wide, wide, {}}, 90, {Flash, Cudnn}), says("SDPBackend.MATH"));
}

TEST_CASE("a device is found by our name, and by that of nvidia-smi") {
  const std::map<const char*, const char*> names{{"NVIDIA H100 80GB HBM3", "h100"},
                                                 {"NVIDIA H100 PCIe", "h100-pcie"},
                                                 {"NVIDIA A100-SXM4-80GB", "a100"},
                                                 {"NVIDIA A100-SXM4-40GB", "a100-40gb"},
                                                 {"NVIDIA A100 80GB PCIe", "a100-pcie"},
                                                 {"Tesla V100-SXM2-32GB", "v100-32gb"},
                                                 {"Tesla T4", "t4"},
                                                 {" NVIDIA GeForce RTX 4090", "rtx4090"},
                                                 {"RTX_5090", "rtx5090"},
                                                 {"NVIDIA L40S", "l40s"},
                                                 {"cuda:1", "cuda"}};
  for (const auto& name : names) CHECK(device_named(name.first).value().name == name.second);
  // These are other cards.
  for (const char* name : {"NVIDIA H100 NVL", "NVIDIA L40", "NVIDIA A10", "RTX 3090 Ti", "NVIDIA", ""})
    CHECK_FALSE(device_named(name).has_value());
  for (const AnyDevice& device : shipped_devices()) {
    CHECK(device_named(device.name) == device);
    CHECK(detail::with_usual_details(device) == device);
    // Its rate, its processors and a clock that exists agree.
    const double lanes = detail::flops_per_cycle(device.kind, device.compute_capability);
    CHECK_THAT(device.flops.float32 / lanes / static_cast<double>(device.processors), WithinAbs(2e9, 0.6e9));
  }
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
