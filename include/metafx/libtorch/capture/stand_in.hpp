#pragma once

// Takes the place of an op of which only the results are known. Like most ops, it keeps its operands for backward.

#include <torch/csrc/autograd/functions/utils.h>

#include <functional>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <vector>

namespace metafx::detail {

using RecordKernel = std::function<void(BoundCall, const std::vector<at::Tensor>&)>;

inline at::Tensor make_result(MetaTensor meta, const std::shared_ptr<Ledger>& ledger) {
  meta.requires_grad = false;
  return meta.defined() ? make_leaf(meta, ledger) : at::Tensor();
}

struct StandInBackward final : AutogradNode {
  std::string op;
  std::vector<at::Tensor> operands;
  std::weak_ptr<Ledger> ledger;
  RecordKernel record;

  void release_variables() override { operands.clear(); }

 protected:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    BoundCall call{Opaque{op + "_backward"}, {}};
    std::vector<at::Tensor> results;
    for (const at::Tensor& operand : operands) {
      call.operands.emplace_back(operand);
      results.push_back(should_compute_output(results.size()) ? make_result(empty_like(meta_of(operand)), ledger.lock())
                                                              : at::Tensor());
    }
    for (const at::Tensor& gradient : gradients) call.operands.emplace_back(gradient);
    record(std::move(call), results);
    return results;
  }
};

inline std::vector<at::Tensor> run_stand_in(BoundCall call, MetaTensors metas, const std::shared_ptr<Ledger>& ledger,
                                            const RecordKernel& record) {
  std::vector<at::Tensor> results;
  for (const MetaTensor& meta : metas) results.push_back(make_result(meta, ledger));
  const auto backward = make_autograd_node<StandInBackward>();
  backward->op = call.op.name();
  backward->ledger = ledger;
  backward->record = record;
  for (const CallOperand& operand : call.operands) {
    if (operand.tensor.defined()) backward->operands.push_back(operand.tensor);
  }
  record(std::move(call), results);
  if (!at::GradMode::is_enabled() || std::ranges::none_of(backward->operands, &at::Tensor::requires_grad))
    return results;
  backward->set_next_edges(torch::autograd::collect_next_edges(backward->operands));
  for (const at::Tensor& result : results) {
    if (result.defined() && is_inexact(to_dtype(result.scalar_type()))) torch::autograd::set_history(result, backward);
  }
  return results;
}

}  // namespace metafx::detail
