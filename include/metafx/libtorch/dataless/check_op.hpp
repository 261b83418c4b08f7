#pragma once

// Holds an op's shape rule against its real kernel.

#include <ATen/core/Tensor.h>

#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/op/any_op.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx {

namespace detail {

// What a rule or a kernel makes of a call.
struct CallOutcome {
  std::vector<std::string> results{};
  std::optional<std::string> error{};
  // Some result has no elements.
  bool is_empty = false;

  [[nodiscard]] std::string text() const { return error ? "throws: " + *error : join(results, "; "); }
};

struct RuleComparison {
  std::string call;
  CallOutcome rule;
  CallOutcome kernel;

  [[nodiscard]] bool agrees() const {
    return rule.error.has_value() == kernel.error.has_value() && rule.results == kernel.results;
  }
  [[nodiscard]] std::string text() const {
    return concat(call, "\n  rule:   ", rule.text(), "\n  kernel: ", kernel.text());
  }
};

// The kernel may write to the operands.
RuleComparison compare_with_kernel(const BoundCall& call);

void check_call(const BoundCall& call);

}  // namespace detail

/// Runs the real kernel of `op` on copies of `operands`, which are tensors, vectors of them, numbers or `std::nullopt`,
/// and again with other strides. Throws an `Error` that says how they differ unless the op's names are those of the
/// schema, and its rule gives the same sizes, dtypes, strides, views and writes, or rejects the operands too.
template <class... Operands>
void check_op(const AnyOp& op, const Operands&... operands) {
  detail::BoundCall call{op, {}};
  const auto add = [&](const c10::IValue& given) {
    for (const c10::IValue& item : given.isList() ? given.toListRef() : c10::ArrayRef(&given, 1)) {
      call.operands.push_back(item.isScalar() ? detail::CallOperand(detail::scalar_of(item.toScalar()))
                                              : detail::CallOperand(item));
    }
  };
  (add(operands), ...);
  call.operands.resize(op.padded_count(call.operands.size()));
  detail::check_call(call);
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/dataless/check_op.ipp>
#endif
