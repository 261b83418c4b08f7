#pragma once

#include <metafx/ops/checks.hpp>
#include <vector>

namespace metafx::ops {

/// One tensor's share of a fused optimizer's kernel. It writes all that is `updated`: the weight and its state.
struct FusedUpdate {
  static constexpr auto name = "metafx::fused_update";
  static constexpr auto operands = "gradient updated[]";
  static constexpr Work work = Work::Pointwise;

  static constexpr Effects effects() { return {.writes = ~1U, .may_alias = true}; }

  static constexpr std::vector<MetaTensor> infer(const MetaTensor& gradient, MetaTensors updated) {
    for (const MetaTensor& tensor : updated) detail::require_sizes(gradient, tensor.sizes, "the gradient");
    return {updated.begin(), updated.end()};
  }
};

}  // namespace metafx::ops
