#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include <functional>
#include <metafx/interpret/interpreter.hpp>
#include <metafx/libtorch/aten_call.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

inline Mode current_mode() {
  Mode mode{.grad_enabled = at::GradMode::is_enabled()};
  if (at::autocast::is_autocast_enabled(at::kCPU)) mode.autocast = to_dtype(at::autocast::get_autocast_dtype(at::kCPU));
  return mode;
}

// Autocast on the CPU for one scope. Casts are not cached, as in an exported program.
class AutocastScope {
 public:
  explicit AutocastScope(DType dtype) {
    at::autocast::set_autocast_enabled(at::kCPU, true);
    at::autocast::set_autocast_dtype(at::kCPU, to_scalar_type(dtype));
    at::autocast::set_autocast_cache_enabled(false);
  }
  ~AutocastScope() {
    at::autocast::set_autocast_enabled(at::kCPU, was_enabled_);
    at::autocast::set_autocast_dtype(at::kCPU, outer_dtype_);
    at::autocast::set_autocast_cache_enabled(was_caching_);
  }

  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;

 private:
  bool was_enabled_ = at::autocast::is_autocast_enabled(at::kCPU);
  bool was_caching_ = at::autocast::is_autocast_cache_enabled();
  at::ScalarType outer_dtype_ = at::autocast::get_autocast_dtype(at::kCPU);
};

inline std::vector<at::Tensor> call_in_mode(const AnyOp& op, Mode mode, std::span<const c10::IValue> operands) {
  const at::AutoGradMode grad_mode(mode.grad_enabled && at::GradMode::is_enabled());
  std::optional<AutocastScope> autocast;
  if (mode.autocast) autocast.emplace(*mode.autocast);
  return tensors_among(call_aten(op, operands));
}

}  // namespace detail

/// The interpreter's domain of LibTorch tensors: each call goes through the dispatcher, with autograd.
class AtenDomain {
 public:
  /// A tensor, a plain number or None.
  using Tensor = c10::IValue;
  using Attributes = std::function<at::Tensor(AnyNode)>;

  /// `attributes` gives the tensor of each `GetAttr` node.
  explicit AtenDomain(Attributes attributes) : attributes_(std::move(attributes)) {}

  static Tensor placeholder(AnyNode /*node*/, const Tensor& input) { return input; }
  static Tensor number(Scalar value) { return detail::to_aten(value); }
  [[nodiscard]] Tensor get_attr(AnyNode node) const { return attributes_(node); }

  static void call(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) {
    for (at::Tensor& result : detail::call_in_mode(node.op(), node.mode(), operands))
      results.emplace_back(std::move(result));
  }

 private:
  Attributes attributes_;
};

}  // namespace metafx
