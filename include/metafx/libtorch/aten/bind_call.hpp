#pragma once

// Reads a boxed dispatcher call into our terms.

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/op/op_table.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// What a call was given in the place of a tensor: a tensor, a plain number, or nothing.
struct CallOperand {
  at::Tensor tensor;
  std::optional<Scalar> number;

  CallOperand() = default;
  explicit CallOperand(Scalar value) : number(value) {}
  explicit CallOperand(const c10::IValue& value) {
    if (!value.isTensor() || !value.toTensor().defined()) return;
    if (is_wrapped_number(value.toTensor())) {
      number = unwrap_number(value.toTensor());
    } else {
      tensor = value.toTensor();
    }
  }
};

struct BoundCall {
  AnyOp op;
  std::vector<CallOperand> operands;
};

inline Attribute attribute_of(const c10::Argument& formal, const c10::IValue& value) {
  if (value.isNone()) return {};
  switch (without_optional(*formal.real_type()).kind()) {
    case c10::TypeKind::ScalarTypeType: return to_dtype(value.toScalarType());
    case c10::TypeKind::MemoryFormatType: return static_cast<MemoryFormat>(value.toMemoryFormat());
    // A trace runs on the CPU wherever the model is, and draws no random numbers.
    case c10::TypeKind::DeviceObjType: return Device::CPU;
    case c10::TypeKind::GeneratorType: return {};
    case c10::TypeKind::LayoutType:
      require<Error>(value.toLayout() == at::kStrided, "only dense tensors are supported, not layout ",
                     value.toLayout());
      return {};
    default: break;
  }
  if (value.isScalar()) return scalar_of(value.toScalar());
  if (value.isString()) return value.toStringRef();
  // Only custom ops take anything else, such as lists of strings or of lists, and objects. That stays as text.
  if (!value.isList()) return value.tagKind();
  if (!std::ranges::all_of(value.toListRef(), &c10::IValue::isScalar)) return concat(value);
  std::vector<Scalar> numbers;
  numbers.reserve(value.toListRef().size());
  for (const c10::IValue& item : value.toListRef()) numbers.push_back(scalar_of(item.toScalar()));
  return numbers;
}

inline BoundCall opaque_call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  Opaque call{.name = std::string(short_name(schema))};
  if (!schema.overload_name().empty()) call.overload = schema.overload_name();
  call.arguments.reserve(arguments.size());
  std::vector<CallOperand> operands;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = schema.arguments()[i];
    const std::size_t first = operands.size();
    if (is_tensor_type(*formal.type())) {
      operands.emplace_back(arguments[i]);
      call.arguments.push_back({formal.name(), OperandRange{first}});
    } else if (is_tensor_list_type(*formal.type()) && arguments[i].isList()) {
      for (const c10::IValue& item : arguments[i].toListRef()) operands.emplace_back(item);
      call.arguments.push_back({formal.name(), OperandRange{first, operands.size() - first, true}});
    } else {
      call.arguments.push_back({formal.name(), attribute_of(formal, arguments[i])});
    }
  }
  return {call, std::move(operands)};
}

inline ArgumentMap map_schema(const OpTable& table, const c10::FunctionSchema& schema) {
  const std::string_view overload = schema.overload_name();
  return table.map_arguments(
      short_name(schema), overload.empty() ? "default" : overload, schema.arguments().size(),
      [&](std::size_t position) -> std::string_view { return schema.arguments()[position].name(); });
}

struct BoxedArguments {
  [[nodiscard]] Attribute attribute(std::size_t position) const {
    return attribute_of(schema->arguments()[position], values[position]);
  }

  [[nodiscard]] bool is_given(std::size_t position) const {
    const c10::Type& type = *schema->arguments()[position].type();
    return is_tensor_type(type) || is_tensor_list_type(type) ||
           !std::holds_alternative<std::monostate>(attribute(position));
  }

  bool append_operands(std::size_t position, bool is_list, std::vector<CallOperand>& operands) const {
    const c10::IValue& value = values[position];
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) operands.emplace_back(item);
    } else if (!is_list) {
      operands.push_back(value.isScalar() ? CallOperand(scalar_of(value.toScalar())) : CallOperand(value));
    }
    return value.isNone() || value.isList() == is_list;
  }

  const c10::FunctionSchema* schema;
  c10::ArrayRef<c10::IValue> values;
};

[[noreturn]] inline void fail_for_unknown_argument(std::string_view op, std::string_view argument) {
  fail("the operator ", op, " has the argument '", argument, "', and its op has no operand or attribute of that name");
}

// `map` is that of `schema`.
inline BoundCall bind_call(const ArgumentMap& map, const c10::FunctionSchema& schema,
                           c10::ArrayRef<c10::IValue> arguments) {
  std::vector<CallOperand> operands;
  std::optional<AnyOp> op = bind_arguments(map, BoxedArguments{&schema, arguments}, operands);
  if (op) return {std::move(*op), std::move(operands)};
  for (const std::size_t position : map.unknown) {
    if (!schema.name().starts_with("aten::") && BoxedArguments{&schema, arguments}.is_given(position))
      fail_for_unknown_argument(schema.name(), schema.arguments()[position].name());
  }
  return opaque_call(schema, arguments);
}

}  // namespace metafx::detail
