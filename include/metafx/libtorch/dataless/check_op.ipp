#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/dataless/check_op.hpp>
#endif

#include <ATen/ops/allclose.h>
#include <ATen/ops/empty_permuted.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/dataless/kernel.hpp>
#include <metafx/support/compiled.hpp>
#include <numeric>
#include <string>
#include <variant>
#include <vector>

namespace metafx::detail {

inline std::string operand_text(const MetaTensor& tensor) {
  if (tensor.number) return concat(*tensor.number);
  return tensor.defined() ? concat(tensor, " strides ", tensor.strides) : "none";
}

// The stride of a dimension of size 1 addresses nothing. It matters only through the format that it suggests.
inline std::string result_text(const MetaTensor& tensor) {
  if (!tensor.defined()) return "none";
  const std::string alias =
      tensor.storage == StorageId::New ? "" : concat(" in operand ", static_cast<int>(tensor.storage) - 1);
  if (tensor.numel() == 0) return concat(tensor, alias);
  Dims strides = tensor.strides;
  for (Int dim = 0; dim < tensor.dim(); ++dim) strides[dim] = tensor.sizes[dim] == 1 ? 0 : strides[dim];
  return concat(tensor, " strides ", strides, " offset ", tensor.storage_offset, " of ", tensor.storage_bytes, " bytes",
                alias);
}

inline CallOutcome outcome_of_rule(const AnyOp& op, MetaTensors operands) {
  CallOutcome outcome;
  try {
    std::vector<MetaTensor> results;
    op.infer(operands, results);
    for (const MetaTensor& result : results) outcome.results.push_back(result_text(result));
  } catch (const ShapeError& error) {
    outcome.error = error.what();
  }
  return outcome;
}

// The kernel is reached through our own binding, so that is tested too.
inline CallOutcome outcome_of_kernel(const BoundCall& call) {
  std::vector<c10::IValue> operands;
  std::vector<std::size_t> storage_sizes;
  for (const CallOperand& given : call.operands) {
    operands.emplace_back();
    if (given.number) operands.back() = to_aten(*given.number);
    if (given.tensor.defined()) operands.back() = given.tensor;
    storage_sizes.push_back(given.tensor.defined() ? given.tensor.storage().nbytes() : 0);
  }
  CallOutcome outcome;
  try {
    for (const at::Tensor& tensor : tensors_among(call_aten(call.op, operands))) {
      MetaTensor result = meta_of(tensor);
      outcome.is_empty = outcome.is_empty || result.sizes.contains(0);
      for (std::size_t i = operands.size(); tensor.defined() && i-- > 0;) {
        const at::Tensor& operand = call.operands[i].tensor;
        const bool shares =
            operand.defined() && shares_storage(operand, tensor) && tensor.storage().nbytes() == storage_sizes[i];
        if (shares) result.storage = static_cast<StorageId>(i + 1);
      }
      outcome.results.push_back(result_text(result));
    }
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  return outcome;
}

inline std::string compared_call_text(const AnyOp& op, MetaTensors operands) {
  std::vector<std::string> parts;
  for (const MetaTensor& operand : operands) parts.push_back(operand_text(operand));
  for (const auto& [name, value] : op.spelled(operands.size()).arguments) {
    if (!std::holds_alternative<OperandRange>(value)) parts.push_back(name + '=' + to_string(value));
  }
  return op.name() + '(' + join(parts) + ')';
}

METAFX_INLINE RuleComparison compare_with_kernel(const BoundCall& call) {
  const std::vector<MetaTensor> operands = positional_metadata(call.operands);
  return {compared_call_text(call.op, operands), outcome_of_rule(call.op, operands), outcome_of_kernel(call)};
}

inline void check_schema(const AnyOp& op) {
  const OpInfo& info = info_of(op);
  for (std::string_view rest = info.overloads; !rest.empty();) {
    const std::string_view overload = take_until(rest, " ");
    const c10::OperatorHandle handle = find_operator(op.name(), overload);
    const std::vector<c10::Argument>& formals = handle.schema().arguments();
    const auto name_at = [&](std::size_t position) -> std::string_view { return formals[position].name(); };
    const ArgumentMap map = map_arguments(info, overload, formals.size(), name_at);
    check_names(map, formals.size(), name_at);
    if (!map.unknown.empty() && info.name.find("::") != std::string_view::npos)
      fail_for_unknown_argument(info.name, name_at(map.unknown.back()));
  }
}

inline at::Tensor exact_copy(const at::Tensor& tensor) {
  const auto elements = static_cast<Int>(tensor.storage().nbytes() / tensor.itemsize());
  return tensor.detach()
      .as_strided({elements}, {1}, 0)
      .clone()
      .as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

inline at::Tensor copy_with_reversed_strides(const at::Tensor& tensor) {
  std::vector<Int> order(tensor.sizes().size());
  std::iota(order.rbegin(), order.rend(), 0);
  return at::empty_permuted(tensor.sizes(), order, tensor.options()).copy_(tensor.detach());
}

METAFX_INLINE void check_call(const BoundCall& call) {
  check_schema(call.op);
  require<Error>(call.op.accepts(call.operands.size()), call.op.name(), " cannot have ", call.operands.size(),
                 " operands");
  for (const auto copy_of : {&exact_copy, &copy_with_reversed_strides}) {
    BoundCall copy = call;
    for (CallOperand& operand : copy.operands) {
      if (operand.tensor.defined()) operand.tensor = copy_of(operand.tensor);
    }
    const RuleComparison compared = compare_with_kernel(copy);
    // A kernel need not take every layout.
    if (compared.kernel.error && copy_of != &exact_copy) return;
    require<Error>(compared.agrees(), "the rule and the kernel differ on ", compared.text());
    for (std::size_t i = 0; i < std::min<std::size_t>(call.operands.size(), 32); ++i) {
      const at::Tensor& given = call.operands[i].tensor;
      if (!given.defined() || ((call.op.effects().writes >> i) & 1U) != 0) continue;
      require<Error>(at::allclose(given, copy.operands[i].tensor, 0, 0, true), "the kernel of ", call.op.name(),
                     " writes to operand ", i, ", and the op's effects do not say so");
    }
  }
}

}  // namespace metafx::detail
