#pragma once

// The backward kernels of other libraries' ops, for a process in which autograd does not know them.

#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/ops/torchvision.hpp>
#include <metafx/ops/transformers.hpp>
#include <optional>

namespace metafx::detail {

// Its operands follow the gradient of the first result, and its results are the gradients of forward's first operands.
using BackwardKernel = BoundCall;

template <class Forward>
std::optional<BackwardKernel> roi_backward(const BoundCall& call, const Tensors& results) {
  const std::optional<Forward> forward = call.op.as<Forward>();
  if (!forward) return std::nullopt;
  ops::RoiBackward<Forward> backward{static_cast<const ops::RoiKernel&>(*forward)};
  const at::Tensor& images = call.operands.front().tensor;
  backward.batch_size = images.size(0);
  backward.channels = images.size(1);
  backward.height = images.size(2);
  backward.width = images.size(3);
  return BackwardKernel{backward,
                        {call.operands.back(), results.size() > 1 ? CallOperand(results.back()) : CallOperand()}};
}

// Nothing, for an op whose derivative is not known.
inline std::optional<BackwardKernel> foreign_backward(const BoundCall& call, const Tensors& results) {
  if (call.op.is<ops::GroupedMmFallback>()) return BackwardKernel{ops::GroupedMmFallbackBackward{}, call.operands};
  if (const auto forward = call.op.as<ops::DeformConv2d>())
    return BackwardKernel{ops::DeformConv2dBackward{*forward}, call.operands};
  for (const auto of_roi :
       {&roi_backward<ops::RoiAlign>, &roi_backward<ops::RoiPool>, &roi_backward<ops::PositionSensitiveRoi<true>>,
        &roi_backward<ops::PositionSensitiveRoi<false>>}) {
    if (auto kernel = of_roi(call, results)) return kernel;
  }
  return std::nullopt;
}

}  // namespace metafx::detail
