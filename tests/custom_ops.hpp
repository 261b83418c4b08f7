#pragma once

// Ops as a user would write them.

#include <metafx/ops/default_ops.hpp>

namespace metafx::testing {

// `x @ x.T`, `repeats` times over.
struct Gram {
  static constexpr auto name = "metafx_test::gram";
  static constexpr auto operands = "x";

  Int repeats = 1;
  static constexpr auto attributes = fields(Field{"repeats", &Gram::repeats});

  static constexpr MetaTensor infer(const MetaTensor& x) { return x.new_empty({x.size(0), x.size(0)}); }
  [[nodiscard]] constexpr Count flops(const MetaTensor& x) const { return Count(2) * repeats * x.size(0) * x.numel(); }
};

// It has a shape rule, but says nothing of its cost.
struct Mystery {
  static constexpr auto name = "metafx_test::mystery";
  static constexpr auto operands = "x";

  static constexpr MetaTensor infer(const MetaTensor& x) { return empty_like(x); }
};

}  // namespace metafx::testing
