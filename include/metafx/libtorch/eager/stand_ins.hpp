#pragma once

#include <cstdint>
#include <map>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/libtorch/dataless/known_values.hpp>
#include <optional>
#include <span>
#include <string_view>

namespace metafx::detail {

// What a program is told of a tensor that has no data, unless the kernel that made it suggests another number.
inline constexpr double usual_stand_in = 1;

// The number for each element of an operand: the first of its values, or what a kernel has suggested.
inline std::optional<double> number_for(const CallOperand& operand) {
  if (operand.number) return operand.number->to_double();
  const DatalessStorage* storage = dataless_storage(operand.tensor);
  if (storage == nullptr || operand.tensor.numel() == 0 || operand.tensor.is_complex()) return std::nullopt;
  if (!storage->has_values()) return storage->stand_in;
  const Untraced untraced;
  return real_view(operand.tensor).as_strided({}, {}).item<double>();
}

// Follows a question about data through comparisons and logic, so that the answer is the ordinary one: nothing is NaN,
// no token is the last, and a limit that is known still ends a loop.
class StandInRule {
 public:
  explicit StandInRule(std::string_view op) {
    using enum Kind;
    static const std::map<std::string_view, Kind> kinds{
        {"isnan", False},   {"isinf", False},       {"isposinf", False},  {"isneginf", False},  {"isin", False},
        {"eq", Equal},      {"ne", Unequal},        {"lt", Less},         {"le", AtMost},       {"gt", Greater},
        {"ge", AtLeast},    {"logical_not", Not},   {"bitwise_not", Not}, {"logical_and", And}, {"bitwise_and", And},
        {"mul", And},       {"logical_or", Or},     {"bitwise_or", Or},   {"all", Same},        {"any", Same},
        {"max", Same},      {"amax", Same},         {"min", Same},        {"amin", Same},       {"sum", Sum},
        {"_to_copy", Same}, {"clone", Same},        {"cat", Same},        {"stack", Same},      {"gather", Same},
        {"index", Same},    {"index_select", Same}, {"repeat", Same}};
    if (op.ends_with('_')) op.remove_suffix(1);
    if (const auto found = kinds.find(op); found != kinds.end()) kind_ = found->second;
  }

  [[nodiscard]] std::optional<double> operator()(std::span<const CallOperand> operands,
                                                 const at::Tensor& result) const {
    if (kind_ == Kind::None || operands.empty()) return std::nullopt;
    if (kind_ == Kind::False) return 0;
    if (kind_ == Kind::Same) return suggested(operands[0]);
    if (kind_ == Kind::Sum) return count(operands[0], result);
    if (kind_ == Kind::Not) return operands[0].tensor.is_floating_point() || suggested(operands[0]) != 0 ? 0 : 1;
    if (kind_ == Kind::And || kind_ == Kind::Or) return combine(operands[0], operands[1]);
    return compare(operands[0], operands[1]) ? 1 : 0;
  }

 private:
  enum class Kind : std::uint8_t {
    None,
    False,
    Same,
    Sum,
    Not,
    And,
    Or,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast
  };

  static std::optional<double> suggested(const CallOperand& operand) {
    const DatalessStorage* storage = dataless_storage(operand.tensor);
    return storage != nullptr && !storage->has_values() ? storage->stand_in : std::nullopt;
  }

  // So a mask without values is one without padding.
  static std::optional<double> count(const CallOperand& operand, const at::Tensor& result) {
    if (!at::isIntegralType(operand.tensor.scalar_type(), true) || result.numel() == 0) return std::nullopt;
    const Int terms = operand.tensor.numel() / result.numel();
    return suggested(operand).value_or(usual_stand_in) * static_cast<double>(terms);
  }

  [[nodiscard]] std::optional<double> combine(const CallOperand& a, const CallOperand& b) const {
    const auto is_floating = [](const CallOperand& operand) {
      return operand.tensor.defined() && operand.tensor.is_floating_point();
    };
    if (is_floating(a) || is_floating(b)) return std::nullopt;
    const bool first = number_for(a) != 0;
    const bool second = number_for(b) != 0;
    return static_cast<double>(kind_ == Kind::And ? first && second : first || second);
  }

  [[nodiscard]] bool compare(const CallOperand& a, const CallOperand& b) const {
    const std::optional<double> first = number_for(a);
    const std::optional<double> second = number_for(b);
    if (kind_ == Kind::Equal || kind_ == Kind::Unequal)
      return (a.tensor.is_same(b.tensor) || (first && first == second)) == (kind_ == Kind::Equal);
    // Of two unknowns, the first is taken for the larger.
    const double left = first.value_or(usual_stand_in);
    const double right = second.value_or(first ? usual_stand_in : 0);
    switch (kind_) {
      case Kind::Less: return left < right;
      case Kind::AtMost: return left <= right;
      case Kind::Greater: return left > right;
      default: return left >= right;
    }
  }

  Kind kind_ = Kind::None;
};

}  // namespace metafx::detail
