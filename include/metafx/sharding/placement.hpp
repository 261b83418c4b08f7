#pragma once

// How the ranks along one axis of a mesh hold a tensor, as in DTensor.

#include <algorithm>
#include <metafx/meta/meta_tensor.hpp>
#include <metafx/support/text.hpp>
#include <ostream>
#include <variant>
#include <vector>

namespace metafx {

/// Each rank has the whole tensor.
struct Replicate {
  friend constexpr bool operator==(Replicate, Replicate) = default;
};

/// Each rank has a piece of one dimension. As with `torch.chunk`, the last pieces may be shorter.
struct Shard {
  Int dim = 0;
  /// The lengths of stretches that are each divided on their own, as query, key and value are in one weight. Without
  /// any, the dimension is one stretch.
  std::vector<Int> parts{};

  friend constexpr bool operator==(const Shard&, const Shard&) = default;
};

/// The tensor is the sum of those of the ranks.
struct Partial {
  friend constexpr bool operator==(Partial, Partial) = default;
};

/// How the ranks of one axis hold a tensor, as in DTensor.
using Placement = std::variant<Replicate, Shard, Partial>;

/// The placements of a tensor on the axes of a `DeviceMesh` that divide tensors.
struct ShardingSpec {
  Placement dp{};
  Placement fsdp{};
  Placement tp{};

  friend bool operator==(const ShardingSpec&, const ShardingSpec&) = default;
};

/// Prints `Replicate`, `Shard(1)` or `Partial`.
inline std::ostream& operator<<(std::ostream& out, const Placement& placement) {
  const auto* shard = std::get_if<Shard>(&placement);
  if (shard == nullptr) return out << (std::holds_alternative<Partial>(placement) ? "Partial" : "Replicate");
  return out << "Shard(" << shard->dim << (shard->parts.empty() ? "" : " in parts of " + detail::join(shard->parts))
             << ')';
}

namespace detail {

// One of several ranks along an axis.
struct RankAmong {
  Int index = 0;
  Int ranks = 1;
};

// A run of positions in a dimension.
struct Piece {
  Int start = 0;
  Int length = 0;
};

constexpr Piece piece_of(Int size, RankAmong rank) {
  const Int full = ceil_div(size, rank.ranks);
  const Int start = std::min(full * rank.index, size);
  return {start, std::min(full, size - start)};
}

// What a rank has of a dimension of this `size`, in order.
constexpr std::vector<Piece> pieces_of(Int size, const Shard& shard, RankAmong rank) {
  if (shard.parts.empty()) return {piece_of(size, rank)};
  std::vector<Piece> pieces;
  Int start = 0;
  for (const Int part : shard.parts) {
    pieces.push_back(piece_of(part, rank));
    pieces.back().start += start;
    start += part;
  }
  return pieces;
}

constexpr Dims local_sizes(Dims sizes, const Placement& placement, RankAmong rank) {
  const auto* shard = std::get_if<Shard>(&placement);
  if (shard == nullptr) return sizes;
  Int length = 0;
  for (const Piece piece : pieces_of(sizes[shard->dim], *shard, rank)) length += piece.length;
  sizes[shard->dim] = length;
  return sizes;
}

// Whether an input is divided along with the first one.
constexpr bool has_batch(const MetaTensor& input, const MetaTensor& first) {
  return input.dim() > 0 && first.dim() > 0 && input.size(0) == first.size(0);
}

constexpr bool is_replicated(const Placement& placement) { return std::holds_alternative<Replicate>(placement); }
constexpr bool is_partial(const Placement& placement) { return std::holds_alternative<Partial>(placement); }

}  // namespace detail
}  // namespace metafx
