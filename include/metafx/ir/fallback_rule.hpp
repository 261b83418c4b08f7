#pragma once

#include <concepts>
#include <metafx/ir/node_kind.hpp>
#include <metafx/op/any_op.hpp>
#include <vector>

namespace metafx::detail {

// Gives the results of a call that no rule covers: an opaque op, or any op under autocast.
template <class F>
concept FallbackRule = std::invocable<const F&, const AnyOp&, Mode, MetaTensors, std::vector<MetaTensor>&>;

// The fallback of the core, which refuses. `DatalessRule` asks LibTorch instead.
struct NoFallback {
  void operator()(const AnyOp& op, Mode /*mode*/, MetaTensors /*operands*/,
                  std::vector<MetaTensor>& /*results*/) const {
    fail(op.is_typed() ? "it runs under autocast" : "its op is not in the op set",
         ", so only LibTorch knows its results: pass a DatalessRule");
  }
};

constexpr bool needs_fallback(const AnyOp& op, Mode mode) { return !op.is_typed() || mode.autocast.has_value(); }

template <FallbackRule Fallback>
constexpr void infer_call(const AnyOp& op, Mode mode, MetaTensors operands, std::vector<MetaTensor>& results,
                          const Fallback& fallback) {
  if (!needs_fallback(op, mode)) {
    op.infer(operands, results, mode.grad_enabled);
  } else {
    fallback(op, mode, operands, results);
  }
}

}  // namespace metafx::detail
