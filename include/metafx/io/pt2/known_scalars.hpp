#pragma once

// The values of tensors of one element that a graph computes from constants alone, such as a loop's counter.

#include <algorithm>
#include <array>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <metafx/symbolic/size_arithmetic.hpp>
#include <optional>
#include <string>
#include <utility>

namespace metafx::detail::pt2 {

// The model's constants of one element, by path.
using Constants = std::map<std::string, Scalar, std::less<>>;

class KnownScalars {
 public:
  KnownScalars(const AnyGraph& graph, const Constants& constants) : graph_(&graph), constants_(&constants) {}

  std::optional<Scalar> operator[](const Operand& operand) {
    if (!operand.value()) return operand.number();
    const AnyNode node = graph_->node(operand.value()->node);
    if (node.outputs().size() != 1 || node.output().numel() != 1 || may_be_overwritten(node)) return std::nullopt;
    if (const auto known = values_.find(node.id()); known != values_.end()) return known->second;
    if (depth_ == max_depth) return std::nullopt;
    ++depth_;
    const std::optional<Scalar> value = evaluate(node);
    --depth_;
    return values_[node.id()] = value ? converted(*value, node.output().dtype) : std::nullopt;
  }

  // Whether a condition holds if the parts of it that depend on data allow. Nothing, if all do.
  std::optional<bool> may_hold(const Operand& condition) {
    if (const auto value = (*this)[condition]) return size_arithmetic::truth(*value);
    if (!condition.value()) return std::nullopt;
    const AnyNode node = graph_->node(condition.value()->node);
    if (function_of(node) != "and_" || node.output().dtype != DType::Bool) return std::nullopt;
    const std::optional<bool> left = may_hold(node.operands()[0]);
    const std::optional<bool> right = may_hold(node.operands()[1]);
    return left || right ? std::optional(left.value_or(true) && right.value_or(true)) : std::nullopt;
  }

 private:
  static constexpr int max_depth = 256;

  // The size function that does to numbers what the node does to tensors.
  static std::string_view function_of(AnyNode node) {
    static const std::map<std::string, std::string_view> functions{{"add", "add"},
                                                                   {"sub", "sub"},
                                                                   {"mul", "mul"},
                                                                   {"neg", "neg"},
                                                                   {"floor_divide", "floordiv"},
                                                                   {"remainder", "mod"},
                                                                   {"eq", "eq"},
                                                                   {"ne", "ne"},
                                                                   {"lt", "lt"},
                                                                   {"le", "le"},
                                                                   {"gt", "gt"},
                                                                   {"ge", "ge"},
                                                                   {"__and__", "and_"},
                                                                   {"bitwise_and", "and_"},
                                                                   {"logical_and", "and_"},
                                                                   {"logical_not", "sym_not"},
                                                                   {"clone", "pos"},
                                                                   {"lift_fresh_copy", "pos"},
                                                                   {"_to_copy", "pos"},
                                                                   {"to", "pos"},
                                                                   {"detach_", "pos"},
                                                                   {"detach", "pos"}};
    const auto found = functions.find(node.op().name());
    return found != functions.end() && node.op().is_typed() ? found->second : "";
  }

  [[nodiscard]] bool may_be_overwritten(AnyNode node) const {
    return std::ranges::any_of(node.uses(), [&](Use use) {
      const AnyNode user = graph_->node(use.user);
      const bool is_in_storage = !user.outputs().empty() && user.output().storage == node.output().storage;
      const bool writes = user.op().effects().writes != 0 && function_of(user) != "pos";
      return is_in_storage && (writes || may_be_overwritten(user));
    });
  }

  static std::optional<Scalar> converted(Scalar value, DType dtype) {
    switch (dtype) {
      case DType::Bool: return size_arithmetic::truth(value);
      case DType::Int32:
      case DType::Int64: return value.to_int();
      case DType::Float32: return static_cast<float>(value.to_double());
      case DType::Float64: return value.to_double();
      default: return std::nullopt;
    }
  }

  std::optional<Scalar> evaluate(AnyNode node) {
    if (!node.is_call()) {
      const auto found = node.role() == Role::Constant ? constants_->find(node.target()) : constants_->end();
      return found != constants_->end() ? std::optional(found->second) : std::nullopt;
    }
    const Opaque call = node.op().spelled(node.operands().size());
    const auto number = [&](std::string_view name) { return number_argument(call, name); };
    if (node.op().work() == Work::Fill) {
      if (call.name.find("zeros") != std::string::npos) return 0;
      if (call.name.find("ones") != std::string::npos) return 1;
      return call.name == "scalar_tensor" ? number("s") : number("fill_value");
    }
    if (function_of(node).empty() || !number("alpha").value_or(1).equals(1)) return std::nullopt;

    // A plain number is rounded as the tensor beside it is.
    const DType first = graph_->metadata(node.operands()[0]).dtype;
    std::vector<Scalar> values;
    for (const Operand& operand : node.operands()) {
      std::optional<Scalar> value = (*this)[operand];
      if (value && first == DType::Float32) value = converted(*value, first);
      if (value && call.name == "logical_and") value = converted(*value, DType::Bool);
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return apply_size_function(function_of(node), values);
  }

  const AnyGraph* graph_;
  const Constants* constants_;
  std::map<NodeId, std::optional<Scalar>> values_;
  int depth_ = 0;
};

}  // namespace metafx::detail::pt2
