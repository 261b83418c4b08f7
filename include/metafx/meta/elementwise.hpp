#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <metafx/meta/meta_tensor.hpp>
#include <optional>
#include <span>

namespace metafx {

/// The dtype of floating-point results whose operands do not decide it.
inline constexpr DType default_dtype = DType::Float32;

namespace detail {

using OperandRefs = std::span<const MetaTensor* const>;

// The dtype of a tensor that is made of `number` alone.
constexpr DType dtype_of_number(Scalar number) {
  if (number.is_complex()) return complex_dtype(default_dtype);
  return number.is_floating_point() ? default_dtype : number.dtype();
}

// A weaker class of operand (0-dim tensors, plain numbers) only counts if it is a higher kind of number.
constexpr DType promote_weak(DType strong, DType weak) {
  if (kind_of(weak) <= kind_of(strong)) return strong;
  if (is_complex(weak) && is_floating_point(strong)) return complex_dtype(strong);
  return is_complex(weak) ? weak : promote_types(strong, weak);
}

constexpr DType result_type_of(OperandRefs operands) {
  DType dimensioned = DType::Undefined;
  DType zero_dim = DType::Undefined;
  DType numbers = DType::Undefined;
  for (const MetaTensor* operand : operands) {
    if (operand->number) {
      numbers = promote_types(numbers, dtype_of_number(*operand->number));
    } else {
      DType& so_far = operand->dim() > 0 ? dimensioned : zero_dim;
      so_far = promote_types(so_far, operand->dtype);
    }
  }
  return promote_weak(dimensioned, promote_weak(zero_dim, numbers));
}

// The stride of `operand` along each dimension of the sizes that it broadcasts to.
constexpr Dims broadcast_strides(const MetaTensor& operand, const Dims& sizes) {
  Dims strides = Dims::filled(sizes.size(), 0);
  const Int lead = sizes.size() - operand.dim();
  for (Int dim = 0; dim < operand.dim(); ++dim) {
    if (operand.sizes[dim] == sizes[lead + dim]) strides[lead + dim] = operand.strides[dim];
  }
  return strides;
}

// Operands of one shape and one dense layout pass that layout on.
constexpr std::optional<Dims> shared_dense_strides(OperandRefs operands, const Dims& sizes) {
  const auto all = [&](auto holds) {
    return std::ranges::all_of(operands, [&](const MetaTensor* t) { return !t->defined() || holds(*t); });
  };
  if (!all([&](const MetaTensor& t) { return t.sizes == sizes; })) return std::nullopt;
  for (const auto format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
    if (all([&](const MetaTensor& t) { return t.is_contiguous(format); })) return dense_strides(sizes, format);
  }
  const MetaTensor& first = *operands.front();
  const bool shared =
      first.is_non_overlapping_and_dense() && all([&](const MetaTensor& t) { return t.strides == first.strides; });
  return shared ? std::optional(first.strides) : std::nullopt;
}

constexpr Dims elementwise_strides(OperandRefs operands, const Dims& sizes) {
  if (const auto shared = shared_dense_strides(operands, sizes)) return *shared;
  InlineVector<Dims, max_rank + 1> strides;
  for (const MetaTensor* operand : operands) strides.push_back(broadcast_strides(*operand, sizes));
  const Dims order = result_order(sizes.size(), [&](Int inner, Int outer) {
    for (const Dims& operand_strides : strides) {
      if (const int verdict = compare_placement(sizes, operand_strides, inner, outer)) return verdict;
    }
    return 0;
  });
  return order == row_major_order(sizes.size()) ? dense_strides(sizes) : strides_in_order(sizes, order);
}

constexpr MetaTensor elementwise_of(DType dtype, OperandRefs operands) {
  const MetaTensor* placed = operands.front();
  bool is_plain = true;
  for (const MetaTensor* operand : operands) {
    is_plain =
        is_plain && operand->device == placed->device && operand->sizes == placed->sizes && operand->is_contiguous();
  }
  if (is_plain) return placed->new_empty(placed->sizes, dtype);

  Dims sizes = placed->sizes;
  for (const MetaTensor* operand : operands.subspan(1)) {
    if (operand->sizes != sizes) sizes = broadcast_sizes(sizes, operand->sizes);
    if (operand->device != Device::CPU) placed = operand;
  }
  return placed->new_empty_strided(sizes, elementwise_strides(operands, sizes), dtype);
}

}  // namespace detail

/// The dtype that `operands` promote to, as `torch.result_type`. Undefined operands are ignored.
template <std::same_as<MetaTensor>... Operands>
constexpr DType result_type(const Operands&... operands) {
  return detail::result_type_of(std::array{&operands...});
}

/// `dtype`, or the default floating-point one in place of an integer or a bool.
constexpr DType floating(DType dtype) { return is_inexact(dtype) ? dtype : default_dtype; }

/// The `dtype` result of an elementwise kernel: broadcast sizes, and strides that follow the operands'.
template <std::same_as<MetaTensor>... Operands>
  requires(sizeof...(Operands) >= 1)
constexpr MetaTensor elementwise(DType dtype, const Operands&... operands) {
  return detail::elementwise_of(dtype, std::array{&operands...});
}

namespace detail {

// As `elementwise`, for a kernel that first casts its operands to `common`, which makes them dense.
template <std::same_as<MetaTensor>... Operands>
constexpr MetaTensor elementwise_in(DType common, DType dtype, const Operands&... operands) {
  if (((operands.dim() == 0 || operands.dtype == common) && ...)) return elementwise(dtype, operands...);
  return elementwise(dtype, (operands.defined() ? cast(operands, common) : operands)...);
}

}  // namespace detail

/// The result of an elementwise kernel that computes in the promoted dtype of its operands.
template <std::same_as<MetaTensor>... Operands>
constexpr MetaTensor promoted(const Operands&... operands) {
  const DType dtype = result_type(operands...);
  return detail::elementwise_in(dtype, dtype, operands...);
}

}  // namespace metafx
