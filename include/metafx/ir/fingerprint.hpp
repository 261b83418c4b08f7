#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/support/hash.hpp>
#include <span>
#include <vector>

namespace metafx {
namespace detail {

// FNV mixes a word's high bits poorly, so each is folded down first.
constexpr std::uint64_t hash_word(std::uint64_t hash, std::uint64_t word) {
  hash = hash_mix(hash, word ^ (word >> 32U));
  return hash ^ (hash >> 29U);
}

// `number_of` says what stands for a node.
constexpr std::uint64_t hash_call(const AnyOp& op, Mode mode, std::span<const Operand> operands,
                                  const auto& number_of) {
  std::uint64_t hash = hash_word(op.hash(), (mode.grad_enabled ? 1U : 0U) | (mode.autocast_disabled ? 2U : 0U));
  hash = hash_word(hash, static_cast<std::uint64_t>(mode.autocast.value_or(DType::Undefined)));
  if (mode.cuda_autocast) hash = hash_word(hash, static_cast<std::uint64_t>(*mode.cuda_autocast));
  for (const Operand& operand : operands) {
    const auto value = operand.value();
    const auto number = operand.number();
    if (value) hash = hash_word(hash_word(hash, number_of(value->node)), value->index);
    if (number) hash = hash_word(hash, std::bit_cast<std::uint64_t>(number->to_double()));
    if (number && number->is_complex()) hash = hash_word(hash, std::bit_cast<std::uint64_t>(number->imaginary()));
    hash = hash_word(hash, number ? static_cast<std::uint64_t>(number->dtype()) : 0);
  }
  return hash;
}

}  // namespace detail

/// A hash of what the graph does: its calls, their wiring and their regions. Names, ids and shapes do not count, and it
/// is the same in every build.
inline std::uint64_t fingerprint(const AnyGraph& graph) {
  const std::vector<std::string> regions = detail::region_names(graph);
  std::vector<std::uint64_t> numbers(graph.id_limit());
  std::uint64_t hash = detail::hash_seed;
  std::uint64_t count = 0;
  for (const AnyNode node : graph.all_nodes()) {
    // Where an attribute is read from makes no difference.
    numbers[detail::to_index(node.id())] = node.is<GetAttr>() ? detail::hash_text(node.target()) : ++count;
    if (node.is<GetAttr>()) continue;
    const auto number_of = [&](NodeId id) { return numbers[detail::to_index(id)]; };
    hash = detail::hash_word(hash, detail::hash_call(node.op(), node.mode(), node.operands(), number_of));
    if (node.region() != RegionId::None)
      hash = detail::hash_text(regions[static_cast<std::size_t>(node.region())], hash);
    if (node.body() == nullptr) continue;
    for (const auto* calls : {&node.body()->calls, &node.body()->derivative.calls}) {
      for (const Body::Call& call : *calls) {
        hash = detail::hash_word(
            hash, detail::hash_call(call.op, call.mode, call.operands, [](NodeId id) { return detail::to_index(id); }));
      }
    }
  }
  return hash;
}

}  // namespace metafx
