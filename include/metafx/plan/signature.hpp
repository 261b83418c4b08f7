#pragma once

// What ties a plan to its graph. It is saved, so unlike `fingerprint` it must not change when an op gets a rule.

#include <cstdint>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <string_view>
#include <variant>
#include <vector>

namespace metafx::detail {

inline std::uint64_t hash_sizes(std::uint64_t hash, const MetaTensor& tensor) {
  for (const Int size : tensor.sizes) hash = hash_word(hash, static_cast<std::uint64_t>(size));
  return hash_word(hash, static_cast<std::uint64_t>(tensor.dim()));
}

// Of a call's settings, only those of training decide which kernels run without showing in the sizes.
inline std::uint64_t hash_training(std::uint64_t hash, AnyNode call) {
  const Opaque spelled = call.op().spelled(call.op_operands().size());
  for (const std::string_view name : {"train", "training", "dropout_p"}) {
    if (number_argument(spelled, name).value_or(0).to_double() != 0) hash = hash_text(name, hash);
  }
  return hash_word(hash_text(spelled.name, hash), call.mode().grad_enabled ? 1 : 0);
}

inline std::uint64_t plan_signature(const AnyGraph& forward) {
  require_metadata(forward);
  std::vector<std::uint64_t> numbers(forward.id_limit());
  std::uint64_t hash = hash_seed;
  for (const AnyNode node : forward.all_nodes()) {
    std::uint64_t own = node.is<GetAttr>() ? hash_text(node.target()) : hash;
    if (node.role()) own = hash_text(name_of(node.output().dtype), hash_word(own, node.output().requires_grad ? 1 : 0));
    if (node.is_call()) own = hash_training(own, node);
    for (const Operand& operand : node.operands()) {
      if (const auto value = operand.value())
        own = hash_word(hash_word(own, numbers[to_index(value->node)]), value->index);
    }
    if (!node.outputs().empty()) own = hash_sizes(own, node.output());
    numbers[to_index(node.id())] = own;
    // Where an attribute is read from makes no difference.
    if (!node.is<GetAttr>()) hash = own;
  }
  return hash;
}

}  // namespace metafx::detail
