#pragma once

// Checks and small helpers that several families of ops share.

#include <algorithm>
#include <array>
#include <metafx/meta/elementwise.hpp>
#include <metafx/op/libtorch_release.hpp>
#include <metafx/op/op.hpp>
#include <metafx/op/op_set.hpp>
#include <string_view>

namespace metafx {

/// Which of a backward kernel's gradients are wanted.
using OutputMask = detail::InlineVector<bool, 3>;

namespace detail {

constexpr void require_floating(const MetaTensor& tensor) {
  require(is_floating_point(tensor.dtype), "needs a floating-point tensor, not ", tensor);
}

constexpr void require_inexact(DType dtype) {
  require(is_inexact(dtype), "needs a floating-point or complex dtype, not ", dtype);
}

constexpr void require_not_bool(DType dtype) { require(dtype != DType::Bool, "is not defined for bool tensors"); }

constexpr void require_real(DType dtype) { require(!is_complex(dtype), "is not defined for ", dtype, " tensors"); }

constexpr void require_same_dtype(const MetaTensor& a, const MetaTensor& b) {
  require(!b.defined() || a.dtype == b.dtype, a, " and ", b, " must have the same dtype");
}

constexpr void require_rank(const MetaTensor& tensor, Int rank, const char* role) {
  require(tensor.dim() == rank, role, " must have ", rank, " dimensions, but is ", tensor);
}

constexpr void require_sizes(const MetaTensor& tensor, const Dims& sizes, const char* role) {
  require(tensor.sizes == sizes, role, " must have sizes ", sizes, ", but is ", tensor);
}

constexpr void require_expandable(const MetaTensor& tensor, const Dims& sizes, const char* role) {
  require(is_expandable(tensor.sizes, sizes), role, ' ', tensor, " does not broadcast to ", sizes);
}

constexpr void require_index_dtype(const MetaTensor& index) {
  require(index.dtype == DType::Int64 || index.dtype == DType::Int32, "indices must be int64 or int32, not ", index);
}

// ATen refuses to write to a tensor whose elements share memory, as an expanded one's do.
constexpr void require_writable(const MetaTensor& self) {
  if (self.sizes.contains(0)) return;
  for (Int dim = 0; dim < self.dim(); ++dim) {
    require(self.strides[dim] != 0 || self.sizes[dim] == 1, "cannot write to the expanded tensor ", self,
            ": clone it first");
  }
}

// A value for each of `count` spatial dimensions, where one value stands for all.
constexpr Dims per_dimension(const Dims& values, Int count, const char* role) {
  if (values.size() == 1) return Dims::filled(count, values[0]);
  require(values.size() == count, role, ' ', values, " must have 1 or ", count, " values");
  return values;
}

// The size of a dimension, where a 0-dim tensor counts as having one of size 1.
constexpr Int size_or_one(const MetaTensor& tensor, Int dim) {
  const Int position = wrap_dim(dim, tensor.dim());
  return tensor.dim() == 0 ? 1 : tensor.sizes[position];
}

// For kernels that allocate their result like `first` and then resize it, which never shrinks a storage.
constexpr MetaTensor resized_from(const MetaTensor& first, MetaTensor result) {
  result.storage_bytes = std::max(result.storage_bytes, first.nbytes());
  return result;
}

constexpr bool is_wanted(const OutputMask& mask, Int gradient) { return gradient < mask.size() && mask[gradient]; }

constexpr std::array<MetaTensor, 3> masked(const OutputMask& mask, std::array<MetaTensor, 3> gradients) {
  for (Int i = 0; i < 3; ++i) {
    if (!is_wanted(mask, i)) gradients[to_index(i)] = {};
  }
  return gradients;
}

// "conv" and 2 make "conv2d".
constexpr FixedString with_rank(std::string_view stem, Int rank, std::string_view suffix = "") {
  return FixedString(stem) + std::string_view("0123").substr(to_index(rank), 1) + "d" + suffix;
}

}  // namespace detail
}  // namespace metafx
