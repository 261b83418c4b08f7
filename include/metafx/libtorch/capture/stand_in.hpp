#pragma once

// Takes the place of an op that LibTorch does not have, or of a derivative that it does not have.

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <functional>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/libtorch/capture/foreign_derivatives.hpp>
#include <metafx/libtorch/dataless/kernel.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <vector>

namespace metafx::detail {

using RecordKernel = std::function<void(BoundCall, const std::vector<at::Tensor>&)>;

inline Tensors make_results(MetaTensors metas, const std::shared_ptr<Ledger>& ledger) {
  Tensors results;
  for (MetaTensor meta : metas) {
    meta.requires_grad = false;
    results.push_back(meta.defined() ? make_leaf(meta, ledger) : at::Tensor());
  }
  return results;
}

struct StandInBackward final : AutogradNode {
  // Where that is not known it is opaque, and like most it keeps forward's operands.
  BackwardKernel kernel;
  // Of the operands that are tensors.
  std::vector<MetaTensor> inputs;
  // Like any custom function, a known one is given zeros for the results that get no gradient.
  std::vector<MetaTensor> outputs;
  std::weak_ptr<Ledger> ledger;
  RecordKernel record;

  void release_variables() override { kernel.operands.clear(); }

 protected:
  Tensors apply(Tensors&& gradients) override {
    BoundCall call = kernel;
    std::vector<MetaTensor> metas;
    Tensors zeros;
    if (call.op.is_typed()) {
      if (!gradients.front().defined()) return Tensors(inputs.size());
      for (const MetaTensor& output : std::span(outputs).subspan(1))
        zeros.push_back(at::zeros(to_aten(output.sizes), to_scalar_type(output.dtype)));
      call.operands.emplace(call.operands.begin(), gradients.front());
      call.op.infer(positional_metadata(call.operands), metas, false);
    } else {
      for (const at::Tensor& gradient : gradients) call.operands.emplace_back(gradient);
      for (const MetaTensor& input : inputs)
        metas.push_back(should_compute_output(metas.size()) ? empty_like(input) : MetaTensor{});
    }
    Tensors results = make_results(metas, ledger.lock());
    record(std::move(call), results);
    results.resize(inputs.size());
    return results;
  }
};

inline bool needs_gradient(const BoundCall& call) {
  return at::GradMode::is_enabled() && std::ranges::any_of(call.operands, [](const CallOperand& operand) {
           return operand.tensor.defined() && operand.tensor.requires_grad();
         });
}

// Gives the results of a call that autograd did not see a history.
inline void attach_backward(const BoundCall& call, const Tensors& results, const std::shared_ptr<Ledger>& ledger,
                            RecordKernel record) {
  const auto backward = make_autograd_node<StandInBackward>();
  backward->kernel =
      foreign_backward(call, results).value_or(BackwardKernel{Opaque{call.op.name() + "_backward"}, call.operands});
  backward->ledger = ledger;
  backward->record = std::move(record);
  Tensors inputs;
  for (const CallOperand& operand : call.operands) {
    if (!operand.tensor.defined()) continue;
    inputs.push_back(operand.tensor);
    backward->inputs.push_back(meta_of(operand.tensor));
  }
  backward->set_next_edges(torch::autograd::collect_next_edges(inputs));
  // A result that was written in place would own the node that holds it.
  for (CallOperand& kept : backward->kernel.operands) {
    if (kept.tensor.defined()) kept.tensor = kept.tensor.tensor_data();
  }
  for (const at::Tensor& result : results) {
    backward->outputs.push_back(meta_of(result));
    if (result.defined() && is_inexact(to_dtype(result.scalar_type())))
      torch::autograd::rebase_history(result, backward);
  }
}

}  // namespace metafx::detail
