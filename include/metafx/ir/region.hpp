#pragma once

#include <cstdint>
#include <string_view>

namespace metafx {

/// Names a region for the life of its graph.
enum class RegionId : std::uint32_t { None = UINT32_MAX };

/// What becomes of the tensors that a region's calls save for backward.
enum class RegionKind : std::uint8_t {
  Checkpoint,  ///< They are dropped, and computed again in backward.
  Offload,     ///< They wait in host memory.
};

/// `"checkpoint"` or `"offload"`.
constexpr std::string_view name_of(RegionKind kind) {
  return kind == RegionKind::Checkpoint ? "checkpoint" : "offload";
}

/// A run of consecutive calls of a forward graph. Regions nest, and so form a tree.
struct Region {
  RegionKind kind = RegionKind::Checkpoint;
  /// The region that holds this one, or `RegionId::None`.
  RegionId parent = RegionId::None;

  friend constexpr bool operator==(const Region&, const Region&) = default;
};

}  // namespace metafx
