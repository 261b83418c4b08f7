#pragma once

#include <algorithm>
#include <cstdint>
#include <metafx/meta/dims.hpp>
#include <optional>
#include <ostream>
#include <span>
#include <utility>

namespace metafx {

/// The order of a tensor's dimensions in memory, as `torch.memory_format`.
enum class MemoryFormat : std::uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// Prints PyTorch's name for `format`.
inline std::ostream& operator<<(std::ostream& out, MemoryFormat format) {
  switch (format) {
    case MemoryFormat::Contiguous: return out << "contiguous_format";
    case MemoryFormat::Preserve: return out << "preserve_format";
    case MemoryFormat::ChannelsLast: return out << "channels_last";
    default: return out << "channels_last_3d";
  }
}

namespace detail {

// An "order" lists dimensions from the innermost in memory to the outermost.
constexpr Dims row_major_order(Int rank) {
  Dims order;
  for (Int dim = rank - 1; dim >= 0; --dim) order.push_back(dim);
  return order;
}

constexpr Dims order_of(MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast ? Dims{1, 3, 2, 0} : Dims{1, 4, 3, 2, 0};
}

constexpr Dims strides_in_order(const Dims& sizes, const Dims& order) {
  Dims strides = sizes;
  Int step = 1;
  for (const Int dim : order) {
    strides[dim] = step;
    step = checked_mul(step, sizes[dim]);
  }
  return strides;
}

constexpr bool is_dense_in_order(const Dims& sizes, const Dims& strides, const Dims& order) {
  Int step = 1;
  for (const Int dim : order) {
    if (sizes[dim] == 1) continue;
    if (strides[dim] != step) return false;
    step *= sizes[dim];
  }
  return true;
}

// Whether strides rise along a channels-last order. Gaps are allowed, and ties go to row-major.
constexpr bool rises_in_order(const Dims& sizes, const Dims& strides, const Dims& order) {
  if (sizes.size() != order.size() || strides[1] == 0) return false;
  Int floor = 0;
  for (const Int dim : order) {
    if (sizes[dim] == 0 || strides[dim] < floor || (dim == 0 && floor == strides[1])) return false;
    floor = checked_mul(strides[dim], sizes[dim]);
  }
  return true;
}

// What an operand says of two dimensions: positive if `inner` belongs outside `outer`, zero if nothing.
constexpr int compare_placement(const Dims& sizes, const Dims& strides, Int inner, Int outer) {
  if (strides[inner] == 0 || strides[outer] == 0) return 0;
  if (strides[inner] != strides[outer]) return strides[inner] > strides[outer] ? 1 : -1;
  return sizes[inner] > sizes[outer] ? 1 : 0;
}

// The order in which ATen lays out a result, where the first operand with an opinion decides.
// The comparison is no strict weak ordering, so only an insertion sort gives ATen's answer.
template <class Compare>
constexpr Dims result_order(Int rank, Compare compare) {
  Dims order = row_major_order(rank);
  for (Int next = 1; next < rank; ++next) {
    Int moving = next;
    for (Int other = next - 1; other >= 0; --other) {
      const int verdict = compare(order[other], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  return order;
}

// The strides of a new tensor of `sizes` in `format`.
constexpr Dims dense_strides(const Dims& sizes, MemoryFormat format = MemoryFormat::Contiguous) {
  if (format == MemoryFormat::Contiguous) {
    Dims strides = sizes;
    Int step = 1;
    for (Int dim = sizes.size() - 1; dim >= 0; --dim) {
      strides[dim] = step;
      step = checked_mul(step, std::max<Int>(sizes[dim], 1));
    }
    return strides;
  }
  require(format != MemoryFormat::Preserve, "a new tensor has no memory format to preserve");
  const Dims order = order_of(format);
  require(sizes.size() == order.size(), format, " needs ", order.size(), " dimensions, not ", sizes);
  return strides_in_order(sizes, order);
}

// The strides that give the same elements the sizes `target` without a copy, if there are any.
constexpr std::optional<Dims> view_strides(const Dims& sizes, const Dims& strides, const Dims& target) {
  if (sizes.empty()) return Dims::filled(target.size(), 1);
  if (sizes.contains(0)) return sizes == target ? strides : dense_strides(target);

  // Each run of source dimensions that is contiguous in itself must be covered by whole target dimensions.
  Dims result = target;
  Int unassigned = target.size();
  for (Int dim = sizes.size() - 1; dim >= 0;) {
    const Int step = strides[dim];
    Int run = sizes[dim--];
    while (dim >= 0 && (sizes[dim] == 1 || strides[dim] == run * step)) run *= sizes[dim--];

    Int covered = 1;
    while (unassigned > 0 && (covered < run || target[unassigned - 1] == 1)) {
      result[--unassigned] = covered * step;
      covered *= target[unassigned];
    }
    if (covered != run) return std::nullopt;
  }
  return unassigned == 0 ? std::optional(result) : std::nullopt;
}

}  // namespace detail

}  // namespace metafx
