#pragma once

#include <cstddef>
#include <metafx/libtorch/trace/graph_builder.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// The joint graph as it grows. It writes down the kernels that it is told of, and causes none.
class KernelLog {
 public:
  explicit KernelLog(Ledger& ledger) : ledger_(&ledger) {}

  AnyGraph& graph() { return builder_.graph(); }
  Annotations& annotations() { return graph().annotations(); }
  std::optional<Value> first_value_in(StorageId storage) { return builder_.first_value_in(storage); }

  // `tensor` is there before the step.
  NodeId add_source(std::string_view name, const at::Tensor& tensor, Role role, NodeId origin) {
    return builder_.add(Placeholder{name, role}, {}, {}, {&tensor, 1}, {.origin = origin});
  }

  NodeId add_source(std::string_view name, const MetaTensor& meta, Role role) {
    return builder_.add_source(Placeholder{name, role}, meta);
  }

  void add_kernel(BoundCall call, std::span<const at::Tensor> results, const NodeOptions& options) {
    note_hidden_effects(call);
    std::vector<Operand> operands = builder_.operands_for(call.operands, options);
    ledger_->advance_to(builder_.add(CallFunction{}, std::move(call.op), std::move(operands), results, options));
  }

  // `options` are for the view that is added if no kernel gave the tensor.
  Value value_of(const at::Tensor& tensor, const NodeOptions& options) {
    return *builder_.operand_for(tensor, options).value();
  }

  // Ends the graph, and notes after which kernel each storage was freed.
  AnyGraph finish(std::span<const at::Tensor> results, const NodeOptions& options) {
    std::vector<Operand> operands;
    operands.reserve(results.size());
    for (const at::Tensor& result : results) operands.push_back(builder_.operand_for(result, options));
    const NodeId end = graph().output(std::move(operands));
    for (std::size_t id = 0; id < ledger_->size(); ++id) {
      const auto value = first_value_in(static_cast<StorageId>(id));
      if (!value || !graph().contains(value->node) || graph().node(value->node).is<Placeholder>()) continue;
      const Ledger::Entry& entry = (*ledger_)[id];
      annotations().holds.push_back({*value, entry.alive ? end : entry.freed_after});
    }
    return std::move(graph());
  }

 private:
  // Values that were written through a pointer, and a lazy conjugation, are in no kernel: the graph could not repeat
  // them.
  void note_hidden_effects(const BoundCall& call) {
    for (const CallOperand& operand : call.operands) {
      const DatalessStorage* storage = dataless_storage(operand.tensor);
      if (storage == nullptr || !annotations().lost_gradients.empty()) continue;
      if (storage->was_written_directly() || is_lazy(operand.tensor))
        annotations().lost_gradients.push_back(concat(call.op.name(), " reads values that no kernel wrote"));
    }
  }

  Ledger* ledger_;
  GraphBuilder builder_;
};

}  // namespace metafx::detail
