#pragma once

#include <metafx/ir/node_kind.hpp>
#include <metafx/ops/default_table.hpp>
#include <vector>

namespace metafx {

/// A `FallbackRule` that asks LibTorch: it runs the call on data-less tensors and reads off the results.
class DatalessRule {
 public:
  /// `table` has the rules for the kernels under the call: `DatalessRule(OpTable::of<DefaultOps>())`.
  explicit DatalessRule(const OpTable& table) : table_(&table) {}

  void operator()(const AnyOp& op, Mode mode, MetaTensors operands, std::vector<MetaTensor>& results) const;

 private:
  const OpTable* table_;
};

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/dataless/dataless_rule.ipp>
#endif
