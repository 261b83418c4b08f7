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
    if (node.body() == nullptr) return call(node.op(), node.mode(), operands, results);
    detail::BodyRunner<Tensor>()(
        *node.body(), operands, results, &number,
        [](const Body::Call& inner, auto given, auto& made) { call(inner.op, inner.mode, given, made); });
  }

 private:
  static void call(const AnyOp& op, Mode mode, std::span<const Tensor> operands, std::vector<Tensor>& results) {
    for (at::Tensor& result : detail::call_in_mode(op, mode, operands)) results.emplace_back(std::move(result));
  }

  Attributes attributes_;
};

}  // namespace metafx
