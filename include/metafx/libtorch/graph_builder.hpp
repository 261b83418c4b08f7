#pragma once

// Builds a graph from calls on data-less tensors.

#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/dataless.hpp>
#include <metafx/libtorch/spelling.hpp>
#include <metafx/ops/view.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// It holds no tensor alive: that would change when memory is freed, and what autograd does in place.
class GraphBuilder {
 public:
  AnyGraph& graph() { return graph_; }

  NodeId add(const NodeKind& kind, AnyOp op, std::vector<Operand> operands, std::span<const at::Tensor> results,
             const NodeOptions& options = {}) {
    std::vector<MetaTensor> metas;
    metas.reserve(results.size());
    for (const at::Tensor& result : results) metas.push_back(traced_meta(result));
    const NodeId id = graph_.add(kind, std::move(op), std::move(operands), std::move(metas), options);
    for (std::uint32_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) remember(results[i], {id, i});
    }
    return id;
  }

  std::vector<Operand> operands_for(std::span<const Given> givens, const NodeOptions& options = {}) {
    std::vector<Operand> operands;
    operands.reserve(givens.size());
    for (const Given& given : givens) {
      operands.push_back(given.number ? Operand(*given.number) : operand_for(given.tensor, options));
    }
    return operands;
  }

  Operand operand_for(const at::Tensor& tensor, const NodeOptions& options = {}) {
    if (!tensor.defined()) return {};
    const MetaTensor meta = traced_meta(tensor);
    const auto known = values_.find(tensor.unsafeGetTensorImpl());
    if (known != values_.end() && describes(known->second.value, meta)) return known->second.value;

    // Autograd makes shallow copies without the dispatcher, as when it saves a result.
    for (const Value alias : aliases_of(meta.storage) | std::views::reverse) {
      if (describes(alias, meta)) return alias;
    }
    const std::optional<Value> base = first_value_in(meta.storage);
    // The call that is being added has moved its operand to a larger storage, as an `out=` form does.
    if (!base && known != values_.end() && graph_.contains(known->second.value.node)) return known->second.value;
    if (!base || graph_.metadata(*base).dtype != meta.dtype) {
      // A forward pass that itself takes gradients reads what was saved inside its earlier calls.
      return Value{add(CallFunction{}, Opaque{"metafx::untraced"}, {}, {&tensor, 1}, options)};
    }
    const ops::AsStrided view{{}, meta.sizes, meta.strides, meta.storage_offset};
    return Value{add(CallFunction{}, view, {*base}, {&tensor, 1}, options)};
  }

  // Puts `replacement` in the place of `unread`, the only value in its storage so far.
  void replace_unread(Value unread, Value replacement) {
    aliases_of(graph_.metadata(unread).storage) = {replacement};
    graph_.erase(unread.node);
  }

  // The value that brought a storage into the graph.
  std::optional<Value> first_value_in(StorageId storage) {
    const std::vector<Value>& aliases = aliases_of(storage);
    return aliases.empty() ? std::nullopt : std::optional(aliases.front());
  }

 private:
  struct Known {
    // Keeps the address from being reused.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    Value value;
  };

  [[nodiscard]] bool describes(Value value, const MetaTensor& meta) const {
    if (!graph_.contains(value.node)) return false;
    const MetaTensor& known = graph_.node(value.node).output(value.index);
    return known.storage == meta.storage && known.dtype == meta.dtype && same_geometry(known, meta);
  }

  std::vector<Value>& aliases_of(StorageId storage) {
    const auto index = static_cast<std::size_t>(storage);
    if (index >= aliases_.size()) aliases_.resize(index + 1);
    return aliases_[index];
  }

  void remember(const at::Tensor& tensor, Value value) {
    values_.insert_or_assign(tensor.unsafeGetTensorImpl(),
                             Known{decltype(Known::tensor)(tensor.getIntrusivePtr()), value});
    aliases_of(graph_.node(value.node).output(value.index).storage).push_back(value);
  }

  AnyGraph graph_;
  std::unordered_map<const c10::TensorImpl*, Known> values_;
  std::vector<std::vector<Value>> aliases_;
};

}  // namespace metafx::detail
