#include <metafx/analysis/cost.hpp>
#include <metafx/ops/default_ops.hpp>
#include <vector>

#include "checks.hpp"

namespace metafx {
namespace {

// Shapes are tested against the real kernels in libtorch/rules_test.cpp. Here are FLOPs, by arithmetic.

TEST_CASE("matrix products count two per multiply-add, without bias") {
  STATIC_CHECK(ops::Linear::flops(meta({2, 3, 5, 7}), meta({11, 7}), meta({11})) == 2 * (2 * 3 * 5) * 7 * 11);
  STATIC_CHECK(ops::Addmm::flops(meta({5}), meta({3, 4}), meta({4, 5})) == 2 * 3 * 4 * 5);
  STATIC_CHECK(ops::Matmul::flops(meta({6, 1, 3, 4}), meta({7, 4, 5})) == 2 * (6 * 7) * 3 * 4 * 5);
  STATIC_CHECK(ops::Matmul::flops(meta({9, 4}), meta({4})) == 2 * 9 * 4);
  STATIC_CHECK(ops::Addbmm::flops(meta({3, 5}), meta({2, 3, 4}), meta({2, 4, 5})) == 2 * 2 * 3 * 4 * 5);
  STATIC_CHECK(ops::Mm::flops(meta({0, 4}), meta({4, 5})) == 0);

  constexpr MetaTensor huge = meta({3'000'000, 3'000'000});
  CHECK(ops::Mm::flops(huge, huge).to_string() == "54000000000000000000");
}

TEST_CASE("convolutions count each weight once per position, within its group") {
  constexpr MetaTensor input = meta({2, 8, 9, 9});
  constexpr MetaTensor weight = meta({12, 2, 3, 3});
  constexpr Int forward = Int{2} * (2 * 12 * 4 * 4) * (2 * 3 * 3);
  STATIC_CHECK(ops::Conv2d{.stride = {2}, .groups = 4}.flops(input, weight, {}) == forward);

  constexpr auto backward = [=](OutputMask wanted) {
    return ops::ConvolutionBackward{.stride = {2}, .groups = 4, .output_mask = wanted}.flops(meta({2, 12, 4, 4}), input,
                                                                                             weight);
  };
  STATIC_CHECK(backward({true, true, true}) == 2 * forward);
  STATIC_CHECK(backward({false, true, true}) == forward);
  STATIC_CHECK(backward({false, false, true}) == 0);

  // A transposed convolution applies the weight at each position of its input.
  STATIC_CHECK(ops::ConvTranspose2d{.stride = {2}}.flops(input, meta({8, 5, 3, 3}), {}) ==
               2 * (2 * 8 * 9 * 9) * (5 * 3 * 3));
}

TEST_CASE("attention is two full products forward and four backward") {
  constexpr MetaTensor query = meta({2, 8, 10, 16});
  constexpr MetaTensor key = meta({2, 2, 12, 16});
  constexpr Int product = Int{2} * (2 * 8) * 10 * 12 * 16;
  STATIC_CHECK(ops::ScaledDotProductAttention{.is_causal = true, .enable_gqa = true}.flops(query, key, key, {}) ==
               2 * product);
  STATIC_CHECK(ops::FlashAttentionForCpu::flops(query, key, key, {}) == 2 * product);
  STATIC_CHECK(ops::FlashAttentionForCpuBackward::flops(query, query, key, key, query, {}, {}) == 4 * product);
}

TEST_CASE("a mask gives an upper bound") {
  const std::vector operands{meta({8, 5}), meta({8}, DType::Bool)};
  CHECK(infer(ops::Index{}, operands)[0].sizes == Dims{8, 5});
  CHECK(AnyOp(ops::Index{}).is_upper_bound(operands));
  CHECK_FALSE(AnyOp(ops::Index{}).is_upper_bound(std::vector{meta({8, 5}), meta({3}, DType::Int64)}));
}

TEST_CASE("a rule says what is wrong") {
  CHECK_THROWS_WITH(ops::Conv2d{}.infer(meta({1, 128, 8, 8}), meta({256, 64, 3, 3}), {}),
                    "input has 128 channels, weight [256, 64, 3, 3] expects 64");
  CHECK_THROWS_WITH(ops::View{.size = {6}}.infer(ops::T::infer(meta({2, 3}))), says("use reshape"));
  CHECK_THROWS_WITH(ops::Unbind{}.infer(meta({Int{1} << 40})), says("more than the limit"));
}

TEST_CASE("a token of a mixture reads only the experts that it is sent to") {
  const auto bytes_moved = [](Int rows) {
    const std::vector operands{meta({rows, 16}), meta({128, 16, 32}), meta({128}, DType::Int32), MetaTensor{}};
    return detail::cost_of(ops::GroupedMm{}, operands, infer(ops::GroupedMm{}, operands))->bytes_moved;
  };
  CHECK(bytes_moved(8) == 4 * ((8 * 16) + (8 * 16 * 32) + 128 + (8 * 32)));
  CHECK(bytes_moved(512) == 4 * ((512 * 16) + (128 * 16 * 32) + 128 + (512 * 32)));
}

}  // namespace
}  // namespace metafx
