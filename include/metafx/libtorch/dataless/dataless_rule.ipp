#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#endif

#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>

#include <cstddef>
#include <metafx/libtorch/aten/aten_domain.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/support/compiled.hpp>
#include <vector>

namespace metafx {

namespace detail {

inline c10::IValue dataless_argument(const MetaTensor& meta, const Session& session) {
  if (meta.number) return to_aten(*meta.number);
  if (!meta.defined()) return {};
  const at::Tensor tensor = make_dataless(meta, make_storage(meta.storage_bytes, session.ledger()));
  seal(tensor);
  // Some composites choose their kernels by who needs a gradient. A leaf could not be written in place.
  if (meta.requires_grad && is_inexact(meta.dtype)) {
    torch::autograd::impl::set_gradient_edge(
        tensor, torch::autograd::impl::gradient_edge(tensor.detach().set_requires_grad(true)));
  }
  return tensor;
}

}  // namespace detail

METAFX_INLINE void DatalessRule::operator()(const AnyOp& op, Mode mode, MetaTensors operands,
                                            std::vector<MetaTensor>& results) const {
  const c10::InferenceMode ordinary_tensors(false);
  const detail::Session session(*table_);
  std::vector<c10::IValue> arguments;
  for (const MetaTensor& operand : operands) arguments.push_back(detail::dataless_argument(operand, session));

  results.clear();
  for (const at::Tensor& tensor : detail::call_in_mode(op, mode, arguments)) {
    MetaTensor& result = results.emplace_back(meta_of(tensor));
    for (std::size_t i = 0; tensor.defined() && i < operands.size(); ++i) {
      if (arguments[i].isTensor() && detail::shares_storage(arguments[i].toTensor(), tensor))
        result.storage = operands[i].storage;
    }
  }
}

}  // namespace metafx
