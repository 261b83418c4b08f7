#include <metafx/meta/elementwise.hpp>
#include <type_traits>

#include "checks.hpp"

namespace metafx {
namespace {

using enum DType;

TEST_CASE("a meta tensor is a literal type with PyTorch's strides") {
  STATIC_CHECK(std::is_trivially_copyable_v<MetaTensor>);
  STATIC_CHECK(meta({2, 3, 4}).strides == Dims{12, 4, 1});
  STATIC_CHECK(meta({2, 0, 4}).strides == Dims{4, 4, 1});
  STATIC_CHECK(meta({2, 3, 4}, BFloat16).storage_bytes == 48);
  STATIC_CHECK(meta({}).numel() == 1);

  constexpr MetaTensor image = meta({2, 3, 4, 5}, Float32, MemoryFormat::ChannelsLast);
  STATIC_CHECK(image.strides == Dims{60, 1, 15, 3});
  STATIC_CHECK(image.suggest_memory_format() == MemoryFormat::ChannelsLast);
  STATIC_CHECK(image.is_non_overlapping_and_dense());
  STATIC_CHECK_FALSE(image.is_contiguous());
  CHECK(text_of(image) == "float32[2, 3, 4, 5]");
}

TEST_CASE("impossible tensors are refused") {
  CHECK_THROWS_WITH(meta({2, -1}), says("negative"));
  CHECK_THROWS_WITH(meta({Int{1} << 40, Int{1} << 40}), says("overflows"));
  CHECK_THROWS_WITH(meta({Int{1} << 62}), says("overflows"));
  CHECK_THROWS_WITH(Dims::filled(max_rank + 1, 1), says("limit of 12"));
  CHECK_THROWS_WITH(meta({2, 3}, Float32, MemoryFormat::ChannelsLast), says("needs 4 dimensions"));
  CHECK_THROWS_WITH(meta({2, 3}).size(2), says("out of range"));
}

TEST_CASE("dtypes promote as in PyTorch") {
  STATIC_CHECK(promote_types(UInt8, Int8) == Int16);
  STATIC_CHECK(promote_types(Float16, BFloat16) == Float32);
  STATIC_CHECK(promote_types(Int64, Float16) == Float16);
  STATIC_CHECK(promote_types(Float64, Complex64) == Complex128);
  CHECK_THROWS_WITH(promote_types(Float8E5M2, Float32), says("cannot promote"));

  // 0-dim tensors and numbers count only if they are a higher kind of number.
  STATIC_CHECK(result_type(meta({3}, Float16), meta({}, Float64)) == Float16);
  STATIC_CHECK(result_type(meta({3}, Int32), meta({}, Float64)) == Float64);
  STATIC_CHECK(result_type(meta({3}, Int32), wrapped_number(0.5)) == Float32);
  STATIC_CHECK(result_type(meta({3}, UInt8), wrapped_number(7)) == UInt8);
  STATIC_CHECK(detail::dtype_named("bfloat16") == BFloat16);
  STATIC_CHECK_FALSE(detail::dtype_named("undefined"));
}

TEST_CASE("sizes broadcast") {
  STATIC_CHECK(broadcast_sizes({4, 1, 3}, {2, 1}) == Dims{4, 2, 3});
  STATIC_CHECK(broadcast_sizes({1}, {0}) == Dims{0});
  CHECK_THROWS_WITH(broadcast_sizes({4, 3}, {2}), says("[4, 3] and [2] do not broadcast"));
}

TEST_CASE("an elementwise result is laid out like its first operand") {
  constexpr MetaTensor rows = meta({3, 4});
  constexpr MetaTensor columns = rows.as_strided({3, 4}, {1, 3});
  STATIC_CHECK(promoted(columns, rows).strides == Dims{1, 3});
  STATIC_CHECK(promoted(rows, columns).strides == Dims{4, 1});
  STATIC_CHECK(promoted(meta({4}), columns).strides == Dims{1, 3});
}

TEST_CASE("only runs of dense dimensions can be viewed anew") {
  STATIC_CHECK(detail::view_strides({2, 3, 4}, {24, 4, 1}, {2, 12}) == Dims{24, 1});
  STATIC_CHECK_FALSE(detail::view_strides({2, 3, 4}, {24, 4, 1}, {6, 4}));
}

}  // namespace
}  // namespace metafx
