#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/aten/aten_call.hpp>
#endif

#include <ATen/ScalarOps.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <string>
#include <variant>

namespace metafx::detail {

// Fits an op's attributes and operands to one overload.
class ArgumentBuilder {
 public:
  ArgumentBuilder(const AnyOp& op, std::span<const Operand> operands)
      : op_(&op), call_(op.spelled(operands.size())), operands_(operands) {}

  // Nothing, if the overload cannot take these arguments.
  [[nodiscard]] std::optional<PreparedCall> build(const c10::OperatorHandle& handle) const {
    PreparedCall prepared{handle};
    prepared.arguments.reserve(handle.schema().arguments().size());
    for (const c10::Argument& formal : handle.schema().arguments()) {
      std::optional<c10::IValue> value = argument(formal);
      if (!value) return std::nullopt;
      const auto* range = std::get_if<OperandRange>(find(formal.name()));
      if (range != nullptr && (range->is_list || operands_[range->first].value()))
        prepared.slots.push_back({prepared.arguments.size(), *range});
      if (value->isDevice() && value->toDevice().is_cpu()) prepared.devices.push_back(prepared.arguments.size());
      prepared.arguments.push_back(std::move(*value));
    }
    return prepared;
  }

  // Whether the overload has a place for every attribute that differs from its default.
  [[nodiscard]] bool conveys_attributes(const c10::FunctionSchema& schema) const {
    const OpInfo& info = info_of(*op_);
    Words unset;
    for (std::size_t i = 0; i < info.attributes.size(); ++i) WordWriter(unset).write_default();
    const Words defaults = normalize(info, unset);
    WordReader reader(defaults);
    return std::ranges::all_of(info.attributes, [&](const AttributeSpec& spec) {
      return reader.read_attribute() == *call_.find(spec.name) || schema.argumentIndexWithName(spec.name).has_value();
    });
  }

 private:
  [[nodiscard]] const Attribute* find(std::string_view name) const {
    if (op_->is_typed()) {
      for (const OperandSpec& spec : *info_of(*op_).signature) {
        if (spec.answers_to(name)) return call_.find(spec.name());
      }
    }
    return call_.find(name);
  }

  [[nodiscard]] std::optional<c10::IValue> argument(const c10::Argument& formal) const {
    const c10::Type& type = *formal.type();
    const Attribute* value = find(formal.name());
    if (value == nullptr && formal.default_value()) return formal.default_value();
    if (value == nullptr || std::holds_alternative<std::monostate>(*value)) {
      if (type.kind() == c10::TypeKind::OptionalType) return c10::IValue();
      return formal.default_value();
    }
    return std::visit([&](const auto& alternative) { return this->convert(alternative, without_optional(type)); },
                      *value);
  }

  using Converted = std::optional<c10::IValue>;

  static Converted convert(std::monostate /*none*/, const c10::Type& /*type*/) { return c10::IValue(); }
  static Converted convert(const std::string& text, const c10::Type& type) {
    require<MissingRuleError>(type.kind() == c10::TypeKind::StringType, "a graph holds an argument of the type ",
                              type.str(), " only as text, and cannot pass it");
    return c10::IValue(text);
  }
  static Converted convert(DType dtype, const c10::Type& /*type*/) { return c10::IValue(to_scalar_type(dtype)); }
  static Converted convert(MemoryFormat format, const c10::Type& /*type*/) {
    return c10::IValue(static_cast<at::MemoryFormat>(format));
  }
  static Converted convert(Device device, const c10::Type& /*type*/) {
    return c10::IValue(at::Device(device == Device::CPU ? at::kCPU : at::kCUDA));
  }

  static Converted convert(Scalar number, const c10::Type& type) {
    switch (type.kind()) {
      case c10::TypeKind::TensorType: return c10::IValue(at::native::wrapped_scalar_tensor(to_aten(number)));
      case c10::TypeKind::ListType: return convert(std::vector{number}, type);
      case c10::TypeKind::FloatType: return c10::IValue(number.to_double());
      case c10::TypeKind::BoolType: return c10::IValue(number.to_double() != 0);
      case c10::TypeKind::NumberType: return c10::IValue(to_aten(number));
      default: return c10::IValue(number.to_int());
    }
  }

  static Converted convert(const std::vector<Scalar>& numbers, const c10::Type& type) {
    const auto* list_type = type.castRaw<c10::ListType>();
    if (list_type == nullptr) return numbers.size() == 1 ? convert(numbers[0], type) : std::nullopt;
    const c10::impl::GenericList list(list_type->getElementType());
    list.reserve(numbers.size());
    for (const Scalar number : numbers) {
      const Converted item = convert(number, without_optional(*list_type->getElementType()));
      if (!item) return std::nullopt;
      list.push_back(*item);
    }
    return c10::IValue(list);
  }

  [[nodiscard]] Converted convert(OperandRange range, const c10::Type& type) const {
    require<Error>(range.first + range.count <= operands_.size(), "an argument names an operand that is not there");
    const Converted placeholder = c10::IValue();
    if (range.is_list) return is_tensor_list_type(type) ? placeholder : std::nullopt;
    if (const auto number = operands_[range.first].number()) return convert(*number, type);
    return is_tensor_type(type) || !operands_[range.first].value() ? placeholder : std::nullopt;
  }

  const AnyOp* op_;
  Opaque call_;
  std::span<const Operand> operands_;
};

METAFX_INLINE c10::OperatorName qualified_name(const std::string& name, std::string_view overload) {
  return {name.find("::") == std::string::npos ? "aten::" + name : name,
          overload == "default" ? "" : std::string(overload)};
}

METAFX_INLINE c10::OperatorHandle find_operator(const std::string& name, std::string_view overload) {
  const c10::OperatorName qualified = qualified_name(name, overload);
  const auto found = c10::Dispatcher::singleton().findSchema(qualified);
  if (!found)
    fail<MissingRuleError>("LibTorch ", TORCH_VERSION, " has no operator ", qualified,
                           ": a custom one must be loaded first");
  // A graph may come from anywhere.
  require<Error>(qualified.name != "aten::from_file" && qualified.name != "aten::_print",
                 "a graph may not read or write files");
  return *found;
}

METAFX_INLINE PreparedCall prepare_call(const AnyOp& op, std::span<const Operand> operands) {
  const c10::InferenceMode savable_numbers(false);
  const ArgumentBuilder builder(op, operands);
  const std::string name = op.name();
  const std::string overloads = op.overloads();
  const bool is_choice = overloads.find(' ') != std::string::npos;
  for (std::string_view rest = overloads; !rest.empty();) {
    std::optional<PreparedCall> prepared = builder.build(find_operator(name, take_until(rest, " ")));
    if (prepared && (!is_choice || builder.conveys_attributes(prepared->handle.schema()))) return std::move(*prepared);
  }
  fail("the arguments fit no overload of ", name, " (", overloads, ")");
}

METAFX_INLINE Stack call_aten(const AnyOp& op, std::span<const c10::IValue> operands) {
  std::vector<Operand> kinds(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].isScalar()) kinds[i] = scalar_of(operands[i].toScalar());
    if (operands[i].isTensor()) kinds[i] = Value{NodeId{0}};
  }
  Stack stack;
  prepare_call(op, kinds).run(operands, at::kCPU, stack);
  return stack;
}

}  // namespace metafx::detail
