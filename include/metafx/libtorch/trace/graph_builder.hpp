#pragma once

// Builds a graph from calls on data-less tensors.

#include <c10/util/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <metafx/ops/view.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

template <class OfTensor>
std::vector<Operand> operands_of(std::span<const CallOperand> given_operands, const OfTensor& of_tensor) {
  std::vector<Operand> operands;
  operands.reserve(given_operands.size());
  for (const CallOperand& given : given_operands)
    operands.push_back(given.number ? Operand(*given.number) : of_tensor(given.tensor));
  return operands;
}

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

  // Brings a storage into the graph with no tensor at hand. `meta` has its id.
  NodeId add_source(const NodeKind& kind, const MetaTensor& meta, const NodeOptions& options = {}) {
    const NodeId id = graph_.add(kind, {}, {}, std::vector{meta}, options);
    add_alias(meta.storage, {id});
    return id;
  }

  std::vector<Operand> operands_for(std::span<const CallOperand> given_operands, const NodeOptions& options = {}) {
    return operands_of(given_operands, [&](const at::Tensor& tensor) { return operand_for(tensor, options); });
  }

  Operand operand_for(const at::Tensor& tensor, const NodeOptions& options = {}) {
    if (!tensor.defined()) return {};
    const StorageId id = storage_id(tensor);
    const auto known = values_.find(tensor.unsafeGetTensorImpl());
    if (known != values_.end() && describes(known->second.value, tensor, id)) return known->second.value;
    // Autograd makes shallow copies without the dispatcher, as when it saves a result.
    for (std::uint32_t alias = chain_of(id).last; alias != none; alias = aliases_[alias].previous) {
      if (describes(aliases_[alias].value, tensor, id)) return aliases_[alias].value;
    }
    const MetaTensor meta = traced_meta(tensor);
    const std::optional<Value> base = first_value_in(meta.storage);
    // The call that is being added has moved its operand to a larger storage, as an `out=` form does.
    if (!base && known != values_.end() && graph_.contains(known->second.value.node)) return known->second.value;
    if (!base || (graph_.metadata(*base).dtype != meta.dtype && !graph_.annotations().is_eager)) {
      // A forward pass that itself takes gradients reads what was saved inside its earlier calls.
      return Value{add(CallFunction{}, Opaque{"metafx::untraced"}, {}, {&tensor, 1}, options)};
    }
    const ops::AsStrided view{{}, meta.sizes, meta.strides, meta.storage_offset};
    return Value{add(CallFunction{}, view, {*base}, {&tensor, 1}, options)};
  }

  // Puts `replacement` in the place of `unread`, the only value in its storage so far.
  void replace_unread(Value unread, Value replacement) {
    const StorageId storage = graph_.metadata(unread).storage;
    chain_of(storage) = {};
    add_alias(storage, replacement);
    graph_.erase(unread.node);
  }

  [[nodiscard]] at::Tensor find_tensor(c10::function_ref<bool(const at::Tensor&)> wanted) const {
    for (const auto& [address, known] : values_) {
      at::Tensor tensor = tensor_or_none(known.tensor);
      if (tensor.defined() && wanted(tensor)) return tensor;
    }
    return {};
  }

  // The latest result that was this very tensor.
  [[nodiscard]] std::optional<Value> latest_value_of(const at::Tensor& tensor) const {
    const auto known = values_.find(tensor.unsafeGetTensorImpl());
    return known != values_.end() ? std::optional(known->second.value) : std::nullopt;
  }

  void remember(const at::Tensor& tensor, Value value) {
    values_.insert_or_assign(tensor.unsafeGetTensorImpl(), Known{WeakTensor(tensor.getIntrusivePtr()), value});
    add_alias(graph_.node(value.node).output(value.index).storage, value);
  }

  // The value that brought a storage into the graph.
  std::optional<Value> first_value_in(StorageId storage) {
    const std::uint32_t first = chain_of(storage).first;
    if (first == none) return std::nullopt;
    return aliases_[first].value;
  }

 private:
  struct Known {
    // Keeps the address from being reused.
    WeakTensor tensor;
    Value value;
  };

  static constexpr std::uint32_t none = UINT32_MAX;

  // The values in one storage are linked from the last to the first.
  struct Alias {
    Value value;
    std::uint32_t previous;
  };

  struct Chain {
    std::uint32_t first = none;
    std::uint32_t last = none;
  };

  [[nodiscard]] bool describes(Value value, const at::Tensor& tensor, StorageId storage) const {
    if (!graph_.contains(value.node)) return false;
    const MetaTensor& known = graph_.node(value.node).output(value.index);
    return known.storage == storage && to_scalar_type(known.dtype) == tensor.scalar_type() &&
           known.storage_offset == tensor.storage_offset() && to_aten(known.sizes) == tensor.sizes() &&
           to_aten(known.strides) == tensor.strides();
  }

  Chain& chain_of(StorageId storage) {
    const auto index = static_cast<std::size_t>(storage);
    if (index >= chains_.size()) chains_.resize(2 * (index + 1));
    return chains_[index];
  }

  void add_alias(StorageId storage, Value value) {
    Chain& chain = chain_of(storage);
    aliases_.push_back({value, std::exchange(chain.last, static_cast<std::uint32_t>(aliases_.size()))});
    if (chain.first == none || !graph_.contains(aliases_[chain.first].value.node)) chain.first = chain.last;
  }

  AnyGraph graph_;
  ska::flat_hash_map<const c10::TensorImpl*, Known> values_;
  std::vector<Alias> aliases_;
  std::vector<Chain> chains_;
};

}  // namespace metafx::detail
