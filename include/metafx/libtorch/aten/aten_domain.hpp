#pragma once

#include <ATen/core/grad_mode.h>

#include <functional>
#include <metafx/interpret/interpreter.hpp>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

inline std::vector<at::Tensor> call_in_mode(const AnyOp& op, Mode mode, std::span<const c10::IValue> operands) {
  return in_mode(mode, at::kCPU, [&] { return tensors_among(call_aten(op, operands)); });
}

// An observer of any type. The default one does nothing.
struct AnyObserver {
  void before(AnyNode node) const {
    if (on_before) on_before(node);
  }
  void after(AnyNode node, std::span<const c10::IValue> results) const {
    if (on_after) on_after(node, results);
  }

  std::function<void(AnyNode)> on_before{};
  std::function<void(AnyNode, std::span<const c10::IValue>)> on_after{};
};

}  // namespace detail

/// The interpreter's domain of LibTorch tensors: each call goes through the dispatcher, with autograd.
class AtenDomain {
 public:
  /// A tensor, a plain number or None.
  using Tensor = c10::IValue;
  using Attributes = std::function<at::Tensor(AnyNode)>;

  using Calls = std::function<void(AnyNode, std::span<const Tensor> operands, std::vector<Tensor>& results)>;

  /// `attributes` gives the tensor of each `GetAttr` node. `calls` makes the calls; by default it looks up the operator
  /// each time.
  explicit AtenDomain(Attributes attributes, Calls calls = &dispatch)
      : attributes_(std::move(attributes)), calls_(std::move(calls)) {}

  static Tensor placeholder(AnyNode /*node*/, const Tensor& input) { return input; }
  static Tensor number(Scalar value) { return detail::to_aten(value); }
  [[nodiscard]] Tensor get_attr(AnyNode node) const { return attributes_(node); }

  void call(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) const {
    calls_(node, operands, results);
  }

 private:
  static void dispatch(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) {
    if (node.body() == nullptr) return dispatch_op(node.op(), node.mode(), operands, results);
    require<Error>(!node.body()->has_derivative() || !at::GradMode::is_enabled(),
                   "it has a derivative of its own, which only a GraphModule runs: turn gradients off");
    detail::BodyRunner<Tensor>()(
        *node.body(), operands, results, &number,
        [](const Body::Call& inner, auto given, auto& made) { dispatch_op(inner.op, inner.mode, given, made); });
  }

  static void dispatch_op(const AnyOp& op, Mode mode, std::span<const Tensor> operands, std::vector<Tensor>& results) {
    for (at::Tensor& result : detail::call_in_mode(op, mode, operands)) results.emplace_back(std::move(result));
  }

  Attributes attributes_;
  Calls calls_;
};

}  // namespace metafx
