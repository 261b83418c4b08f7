#pragma once

#include <cstddef>
#include <metafx/ir/value.hpp>
#include <optional>
#include <span>
#include <vector>

namespace metafx::detail {

// Replaces `tensors` by those that `operands` stand for. An absent one is the default tensor.
template <class Tensor, class OfValue, class OfNumber>
constexpr void gather_operands(std::span<const Operand> operands, std::vector<Tensor>& tensors, const OfValue& of_value,
                               const OfNumber& of_number) {
  tensors.clear();
  for (const Operand& operand : operands) {
    if (const auto value = operand.value()) {
      tensors.push_back(of_value(*value));
    } else if (const auto number = operand.number()) {
      tensors.push_back(of_number(*number));
    } else {
      tensors.emplace_back();
    }
  }
}

// The part of `tensors` that `operands` stand for, if they lie there in a row. A layer's input and weights mostly do,
// and then none need be copied. `position_of` gives the place of a value among them, or one past their end.
template <class Tensor, class PositionOf>
constexpr std::optional<std::span<const Tensor>> row_of_operands(std::span<const Operand> operands,
                                                                 std::span<const Tensor> tensors,
                                                                 const PositionOf& position_of) {
  std::size_t first = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto value = operands[i].value();
    if (!value) return std::nullopt;
    const std::size_t position = position_of(*value);
    if (i == 0) first = position;
    if (position != first + i || position >= tensors.size()) return std::nullopt;
  }
  return tensors.subspan(first, operands.size());
}

}  // namespace metafx::detail
