#pragma once

#include <algorithm>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/inline_vector.hpp>

namespace metafx {

/// The most dimensions that a tensor can have.
inline constexpr Int max_rank = 12;

/// Sizes, strides or a list of dimensions. It is a vector of up to `max_rank` numbers, held in place.
using Dims = detail::InlineVector<Int, max_rank>;

/// The product of `sizes`. Overflow throws.
constexpr Int numel(const Dims& sizes) {
  Int product = 1;
  for (const Int size : sizes) product = detail::checked_mul(product, size);
  return product;
}

/// `dim` counted from the front. As in PyTorch, a 0-dim tensor accepts 0 and -1.
constexpr Int wrap_dim(Int dim, Int rank) {
  const Int count = std::max<Int>(rank, 1);
  require(dim >= -count && dim < count, "dimension ", dim, " is out of range for ", rank, " dimensions");
  return dim < 0 ? dim + count : dim;
}

/// Each of `dims` counted from the front. None may appear twice.
constexpr Dims wrap_dims(const Dims& dims, Int rank) {
  Dims wrapped;
  for (const Int dim : dims) {
    const Int position = wrap_dim(dim, rank);
    require(!wrapped.contains(position), "dimension ", position, " appears twice in ", dims);
    wrapped.push_back(position);
  }
  return wrapped;
}

namespace detail {

// 0, 1, ..., `rank` - 1.
constexpr Dims all_dims(Int rank) {
  Dims dims;
  for (Int dim = 0; dim < rank; ++dim) dims.push_back(dim);
  return dims;
}

}  // namespace detail

/// The sizes that `a` and `b` broadcast to.
constexpr Dims broadcast_sizes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  const Int lead = result.size() - shorter.size();
  for (Int dim = 0; dim < shorter.size(); ++dim) {
    Int& size = result[lead + dim];
    require(size == shorter[dim] || size == 1 || shorter[dim] == 1, "sizes ", a, " and ", b, " do not broadcast");
    if (size == 1) size = shorter[dim];
  }
  return result;
}

namespace detail {

// Whether a tensor of sizes `from` can be expanded to `to`.
constexpr bool is_expandable(const Dims& from, const Dims& to) {
  const Int lead = to.size() - from.size();
  if (lead < 0) return false;
  for (Int dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != 1 && from[dim] != to[lead + dim]) return false;
  }
  return true;
}

}  // namespace detail

}  // namespace metafx
