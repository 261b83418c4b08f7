#pragma once

// The operators that Hugging Face's Transformers registers in Python.

#include <array>
#include <metafx/ops/checks.hpp>
#include <metafx/ops/products.hpp>

namespace metafx::ops {

/// The products of a mixture's experts, where Transformers does not use `_grouped_mm`.
struct GroupedMmFallback : Contraction {
  static constexpr auto name = "transformers::grouped_mm_fallback";
  static constexpr auto operands = "input weight offs";

  static constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& offs) {
    detail::require_rank(input, 2, "input");
    detail::require_rank(weight, 3, "weight");
    return input.new_empty(GroupedMm{}.infer(input, weight, offs, {}).sizes);
  }
  static constexpr Count flops(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& offs) {
    return GroupedMm::flops(input, weight, offs, {});
  }
  static constexpr Count unread_bytes(const MetaTensor& input, const MetaTensor& weight, const MetaTensor& offs) {
    return GroupedMm::unread_bytes(input, weight, offs, {});
  }
};

/// Both gradients of `GroupedMmFallback`, wanted or not. In Transformers this is a Python function.
struct GroupedMmFallbackBackward : Contraction {
  static constexpr auto name = "transformers::grouped_mm_fallback_backward";
  static constexpr auto operands = "grad input weight offs";

  /// The operands of forward follow the gradient.
  static constexpr std::array<MetaTensor, 2> infer(MetaTensors all) { return {empty_like(all[1]), empty_like(all[2])}; }
  static constexpr Count flops(MetaTensors all) { return GroupedMmFallback::flops(all[1], all[2], all[3]) * 2; }
};

}  // namespace metafx::ops

namespace metafx::detail {

using TransformersOps = OpSet<ops::GroupedMmFallback, ops::GroupedMmFallbackBackward>;

}  // namespace metafx::detail
