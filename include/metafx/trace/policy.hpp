#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <functional>
#include <metafx/ir/annotations.hpp>
#include <string_view>

namespace metafx {

/// What a trace does besides recording.
struct TraceOptions {
  /// Calls of `metafx::checkpoint` become regions of the graph. Otherwise they are traced through, and the graph
  /// recomputes nothing.
  bool trace_act_ckpt = false;
  /// Applies `split_bias` to the graph.
  bool bias_addition_split = false;
  /// Allows ops whose sizes depend on data: indexing by a mask, `nonzero` and packed sequences. It is your word that
  /// the model does not read those sizes: a trace sees only their upper bounds, and would bake them in.
  bool data_dependent_sizes = false;
};

/// Decides which kind of node each captured call becomes.
template <class P>
concept TracePolicy = requires(const P& policy, const ModuleInfo& module, std::string_view op) {
  { policy.is_leaf(module) } -> std::convertible_to<bool>;
  { policy.is_method(op) } -> std::convertible_to<bool>;
};

namespace detail {

// Any policy, by value.
struct AnyTracePolicy {
  template <TracePolicy P>
  AnyTracePolicy(const P& policy)
      : is_leaf([policy](const ModuleInfo& module) -> bool { return policy.is_leaf(module); }),
        is_method([policy](std::string_view op) -> bool { return policy.is_method(op); }) {}

  std::function<bool(const ModuleInfo&)> is_leaf;
  std::function<bool(std::string_view)> is_method;
};

}  // namespace detail

/// The choices of torch.fx. Derive from it to change one.
struct DefaultPolicy {
  /// Whether a submodule is one `CallModule` node, or is traced through. The outermost leaf wins.
  static bool is_leaf(const ModuleInfo& module) { return module.is_builtin && module.has_state; }

  /// Whether a call of ATen's `op` on a tensor is a `CallMethod`. The dispatcher cannot tell how it was written.
  static bool is_method(std::string_view op) {
    constexpr auto methods = std::to_array<std::string_view>(
        {"chunk",   "clone",       "contiguous", "detach",    "expand",    "expand_as",
         "flatten", "masked_fill", "mean",       "narrow",    "permute",   "repeat",
         "reshape", "reshape_as",  "select",     "slice",     "split",     "split_with_sizes",
         "squeeze", "sum",         "t",          "to",        "transpose", "type_as",
         "unbind",  "unflatten",   "unfold",     "unsqueeze", "view",      "view_as"});
    const bool is_in_place = op.ends_with('_') && !op.starts_with('_');
    return is_in_place || op.starts_with("new_") || std::ranges::find(methods, op) != methods.end();
  }
};

}  // namespace metafx
