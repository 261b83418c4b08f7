#pragma once

#include <functional>
#include <metafx/ir/body.hpp>
#include <metafx/libtorch/aten/convert.hpp>

namespace metafx {

/// Calls `forward(operands)` as a custom autograd function. `backward` is given what that saved and then the gradients
/// of its results. Generated code uses it.
std::vector<at::Tensor> with_derivative(detail::CustomFunction counts,
                                        const std::function<detail::Tensors(const detail::Tensors&)>& forward,
                                        std::function<detail::Tensors(const detail::Tensors&)> backward,
                                        const detail::Tensors& operands);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/run/traced_function.ipp>
#endif
