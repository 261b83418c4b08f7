#pragma once

// Tensors and graphs as lists of integers, so that captures at different sizes can be compared.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <span>
#include <vector>

namespace metafx::detail {

template <class... Items>
void append_all(std::vector<Int>& list, Items... items) {
  (list.push_back(static_cast<Int>(items)), ...);
}

inline Int bits_of(Scalar number) {
  return number.dtype() == DType::Int64 ? number.to_int() : std::bit_cast<Int>(number.to_double());
}

// All but its storage's id.
inline void append_tensor(std::vector<Int>& list, const MetaTensor& tensor) {
  list.insert(list.end(), tensor.sizes.begin(), tensor.sizes.end());
  list.insert(list.end(), tensor.strides.begin(), tensor.strides.end());
  append_all(list, tensor.storage_offset, tensor.storage_bytes, tensor.number ? bits_of(*tensor.number) : 0);
  append_all(list, tensor.number ? std::bit_cast<Int>(tensor.number->imaginary()) : 0, tensor.number.has_value(),
             tensor.dtype, tensor.dim());
}

// Takes over the sizes of a `list` that `append_tensor` has made of a tensor like this one.
inline void resize_tensor(MetaTensor& tensor, std::span<const Int> list) {
  auto next = list.begin();
  for (Int& size : tensor.sizes) size = *next++;
  for (Int& stride : tensor.strides) stride = *next++;
  tensor.storage_offset = *next++;
  tensor.storage_bytes = *next++;
  if (tensor.dtype == DType::Int64 && tensor.number) tensor.number = *next;
  if (tensor.dtype == DType::Float64 && tensor.number) tensor.number = std::bit_cast<double>(*next);
}

// What cannot depend on sizes, if two graphs are to be the same program: its ops, wiring and storages.
inline std::vector<Int> structure_of(const AnyGraph& graph) {
  std::vector<Int> list;
  for (const AnyNode node : graph.all_nodes()) {
    const AnyOp& op = node.op();
    append_all(list, node.id(), op.is_typed() ? info_of(op).id : op.hash(), node.phase(), node.origin(), node.region(),
               node.role().value_or(Role::Input), node.mode().grad_enabled,
               node.mode().autocast.value_or(DType::Undefined));
    for (const Operand& operand : node.operands())
      append_all(list, operand.value().value_or(Value{}).node, operand.value().value_or(Value{}).index);
    // LibTorch takes other paths for a size of 0 or 1.
    for (const MetaTensor& result : node.outputs()) {
      append_all(list, result.storage, result.dtype, result.requires_grad);
      for (const Int size : result.sizes) list.push_back(std::min<Int>(size, 2));
    }
    if (node.body() == nullptr) continue;
    for (const auto* calls : {&node.body()->calls, &node.body()->derivative.calls}) {
      for (const Body::Call& call : *calls) append_all(list, call.op.hash());
    }
  }
  for (const auto& [value, until] : graph.annotations().holds) append_all(list, value.node, value.index, until);
  for (const auto& [value, by] : graph.annotations().saves) append_all(list, value.node, value.index, by);
  append_all(list, graph.other_cases().size(), graph.annotations().assumptions.size(), graph.annotations().upper_bound);
  return list;
}

// What its calls are given besides tensors, and its inputs and weights.
inline std::vector<Int> arguments_of(const AnyGraph& graph) {
  std::vector<Int> list;
  for (const AnyNode node : graph.all_nodes()) {
    list.insert(list.end(), words_of(node.op()).begin(), words_of(node.op()).end());
    for (const Operand& operand : node.operands()) {
      if (const auto number = operand.number()) list.push_back(bits_of(*number));
    }
    if (node.role()) append_tensor(list, node.output());
  }
  return list;
}

}  // namespace metafx::detail
