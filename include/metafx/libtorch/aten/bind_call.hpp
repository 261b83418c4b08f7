#pragma once

// Reads a boxed dispatcher call into our terms.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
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

inline const c10::Type& without_optional(const c10::Type& type) {
  const auto* optional = type.castRaw<c10::OptionalType>();
  return *(optional != nullptr ? optional->getElementType().get() : &type);
}

inline bool is_tensor_type(const c10::Type& type) { return without_optional(type).kind() == c10::TypeKind::TensorType; }

inline bool is_tensor_list_type(const c10::Type& type) {
  const auto* list = without_optional(type).castRaw<c10::ListType>();
  return list != nullptr && is_tensor_type(*list->getElementType());
}

inline std::string_view short_name(const c10::FunctionSchema& schema) {
  std::string_view name = schema.name();
  if (name.starts_with("aten::")) name.remove_prefix(6);
  return name;
}

template <class Action>
void for_each_tensor(const c10::IValue& value, Action&& action) {
  const auto visit_leaf = [&](const c10::IValue& leaf) {
    if (leaf.isTensor() && leaf.toTensor().defined()) action(leaf.toTensor());
  };
  if (!value.isList()) return visit_leaf(value);
  for (const c10::IValue& item : value.toListRef()) visit_leaf(item);
}

// A list is copied first, since the caller may still be using it.
template <class Replacement>
void replace_tensors(c10::IValue& value, Replacement&& replacement) {
  const auto replaced = [&](const c10::IValue& leaf) {
    return leaf.isTensor() && leaf.toTensor().defined() ? c10::IValue(replacement(leaf.toTensor())) : leaf;
  };
  // By its items, since TorchScript's lists have other types than the schemas say.
  if (value.isList() && std::ranges::any_of(value.toListRef(), &c10::IValue::isTensor)) {
    const c10::List<c10::IValue> list = value.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) list.set(i, replaced(list.get(i)));
    value = list;
  } else {
    value = replaced(value);
  }
}

// The tensors among boxed results, with an undefined one for each that is None.
inline std::vector<at::Tensor> tensors_among(c10::ArrayRef<c10::IValue> results) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(results.size());
  for (const c10::IValue& result : results) {
    if (result.isTensor()) tensors.push_back(result.toTensor());
    if (result.isNone()) tensors.emplace_back();
    if (result.isList()) for_each_tensor(result, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  }
  return tensors;
}

// The normalisations' schemas do not say that they update their running statistics.
inline bool may_write(const c10::FunctionSchema& schema, std::size_t position, c10::ArrayRef<c10::IValue> arguments) {
  const c10::Argument& formal = schema.arguments()[position];
  if (formal.alias_info() != nullptr && formal.alias_info()->isWrite()) return true;
  if (formal.name() != "running_mean" && formal.name() != "running_var") return false;
  const auto flag = schema.argumentIndexWithName("training") ? schema.argumentIndexWithName("training")
                                                             : schema.argumentIndexWithName("use_input_stats");
  return flag ? arguments[to_index(*flag)].toBool()
              : !schema.name().ends_with("no_training") && !schema.name().ends_with("backward");
}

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
  require<Error>(value.isList(), "argument '", formal.name(), "' is a ", value.tagKind(), ", which is not supported");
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

// `OpTable::bind` in two halves, so that the first is done once for each schema.
struct SchemaBinding {
  static AnyOp make_op(const ArgumentMap& map, const auto& value_at) { return OpTable::make_op(map, value_at); }

  static ArgumentMap map_arguments(const OpTable& table, const c10::FunctionSchema& schema) {
    const std::string_view overload = schema.overload_name();
    return table.map_arguments(
        short_name(schema), overload.empty() ? "default" : overload, schema.arguments().size(),
        [&](std::size_t position) -> std::string_view { return schema.arguments()[position].name(); });
  }
};

// `map` is that of `schema`.
inline BoundCall bind_call(const ArgumentMap& map, const c10::FunctionSchema& schema,
                           c10::ArrayRef<c10::IValue> arguments) {
  const auto value_at = [&](std::size_t position) {
    return attribute_of(schema.arguments()[position], arguments[position]);
  };
  const auto is_given = [&](std::size_t position) {
    return is_tensor_type(*schema.arguments()[position].type()) ||
           is_tensor_list_type(*schema.arguments()[position].type()) ||
           !std::holds_alternative<std::monostate>(value_at(position));
  };
  if (map.info == nullptr || std::ranges::any_of(map.unknown, is_given)) return opaque_call(schema, arguments);
  BoundCall call{SchemaBinding::make_op(map, value_at), {}};
  call.operands.reserve(map.operands.size());
  for (std::size_t which = 0; which < map.operands.size(); ++which) {
    static const c10::IValue none;
    const c10::IValue& value = map.operands[which] == ArgumentMap::absent ? none : arguments[map.operands[which]];
    const OperandSpec& spec = map.info->signature->begin()[which];
    require(value.isNone() || spec.is_list == value.isList(), "argument '", spec.names, "' must be ",
            spec.is_list ? "a list of tensors" : "a tensor");
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) call.operands.emplace_back(item);
    } else if (!spec.is_list) {
      call.operands.push_back(value.isScalar() ? CallOperand(scalar_of(value.toScalar())) : CallOperand(value));
    }
  }
  return call;
}

inline BoundCall bind_call(const OpTable& table, const c10::FunctionSchema& schema,
                           c10::ArrayRef<c10::IValue> arguments) {
  return bind_call(SchemaBinding::map_arguments(table, schema), schema, arguments);
}

}  // namespace metafx::detail
