#pragma once

// One call of an operator, as LibTorch's C++ API spells it.

#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/codegen/code_text.hpp>
#include <metafx/trace/policy.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

class CallCode {
 public:
  // `operands` has the text of each tensor among the call's operands, and nothing for the others.
  CallCode(const PreparedCall& call, std::span<const std::string> operands)
      : call_(&call), schema_(&call.handle.schema()), name_(short_name(*schema_)), operands_(operands) {}

  // An operator outside ATen has no C++ function that we know of.
  [[nodiscard]] bool is_boxed() const {
    return !schema_->name().starts_with("aten::") || !is_identifier(name_) || !has_kernel_signature();
  }

  [[nodiscard]] std::string text(bool prefers_method) const {
    if (is_boxed()) return boxed();
    std::vector<std::string> texts = arguments();
    if (std::ranges::any_of(schema_->arguments(), &c10::Argument::is_out))
      return concat("at::", name_, "_outf(", join(texts), ')');
    if (!is_method(prefers_method)) return concat("at::", name_, '(', join(texts), ')');
    return concat(texts.front(), '.', name_, '(', join(std::span(texts).subspan(1)), ')');
  }

 private:
  [[nodiscard]] bool has_kernel_signature() const {
    return std::ranges::all_of(schema_->returns(), [&](const c10::Argument& result) {
      return is_tensor_type(*result.type()) || (is_tensor_list_type(*result.type()) && schema_->returns().size() == 1);
    });
  }

  [[nodiscard]] bool is_among(std::string_view names) const {
    return names.find(concat(' ', name_, ' ')) != std::string_view::npos;
  }

  // ATen's schemas do not say at run time whether an operator is a function, a method or both.
  [[nodiscard]] bool is_method(bool is_preferred) const {
    constexpr std::string_view only_methods =
        " __iand__ __ilshift__ __ior__ __irshift__ __ixor__ chalf contiguous expand expand_as mH mT matrix_H new_empty "
        "new_empty_strided "
        "new_full new_ones new_zeros numpy_T pin_memory repeat reshape_as sum_to_size to to_dense type_as unfold view "
        "view_as ";
    constexpr std::string_view in_place_functions =
        " alpha_dropout_ celu_ dropout_ elu_ embedding_renorm_ feature_alpha_dropout_ feature_dropout_ gelu_ "
        "hardsigmoid_ hardswish_ "
        "hardtanh_ leaky_relu_ mish_ relu6_ rrelu_ rrelu_with_noise_ selu_ silu_ threshold_ ";
    if (name_.ends_with('_') && !name_.starts_with('_')) return !is_among(in_place_functions);
    return is_among(only_methods) || (is_preferred && DefaultPolicy::is_method(name_));
  }

  [[nodiscard]] const PreparedCall::Slot* slot_at(std::size_t position) const {
    const auto found = std::ranges::find(call_->slots, position, &PreparedCall::Slot::position);
    return found != call_->slots.end() ? &*found : nullptr;
  }

  [[nodiscard]] std::string tensors_at(OperandRange range) const {
    if (!range.is_list) return operands_[range.first];
    std::vector<std::string> items;
    for (const std::string& item : operands_.subspan(range.first, range.count))
      items.push_back(item.empty() ? "std::nullopt" : item);
    return '{' + join(items) + '}';
  }

  // Whether `test` holds for the type that some other overload has at `position`.
  [[nodiscard]] bool has_rival(std::size_t position, const auto& test) const {
    const std::string own = type_code(*schema_->arguments()[position].real_type());
    return std::ranges::any_of(
        torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(schema_->name())), [&](const auto& other) {
          const std::vector<c10::Argument>& formals = other->schema().arguments();
          if (!other->isC10Op() || position >= formals.size() || std::ranges::any_of(formals, &c10::Argument::is_out))
            return false;
          const std::string rival = type_code(*formals[position].real_type());
          return rival != own && test(rival);
        });
  }

  [[nodiscard]] std::string argument(std::size_t position) const {
    const c10::Type& formal = *schema_->arguments()[position].real_type();
    const c10::IValue& value = call_->arguments[position];
    if (const auto* slot = slot_at(position)) return tensors_at(slot->range);
    std::string text = constant_code(value, formal);
    if (value.isTensor()) {
      const bool takes_number =
          position > 0 && has_rival(position, [](std::string_view rival) { return rival == "at::Scalar"; });
      return takes_number ? text : "at::native::wrapped_scalar_tensor(" + text + ')';
    }
    if (value.isNone() && formal.kind() != c10::TypeKind::OptionalType) return "at::Tensor()";
    if (value.isList() && type_code(without_optional(formal)) == "at::ArrayRef<bool>") return text;
    const bool is_optional_list = value.isList() && formal.kind() == c10::TypeKind::OptionalType;
    const bool is_ambiguous =
        (value.isNone() || value.isList()) && has_rival(position, [](std::string_view) { return true; });
    if (value.isNone()) return is_ambiguous ? type_code(formal) + "()" : text;
    return is_ambiguous || is_optional_list ? type_code(without_optional(formal)) + text : text;
  }

  // C++ takes dtype, layout, device and pin_memory as one argument.
  [[nodiscard]] bool are_options_at(std::size_t position) const {
    const std::vector<c10::Argument>& formals = schema_->arguments();
    return position + 3 < formals.size() && formals[position].name() == "dtype" &&
           formals[position + 3].name() == "pin_memory";
  }

  [[nodiscard]] std::string options_at(std::size_t position) const {
    std::string text = "at::TensorOptions()";
    if (!call_->arguments[position].isNone()) text += ".dtype(" + argument(position) + ')';
    if (!call_->arguments[position + 2].isNone()) text += ".device(" + argument(position + 2) + ')';
    return text;
  }

  [[nodiscard]] bool is_default(std::size_t position) const {
    const std::optional<c10::IValue>& fallback = schema_->arguments()[position].default_value();
    const c10::IValue& value = call_->arguments[position];
    return fallback && slot_at(position) == nullptr && !value.isTensor() && fallback->tagKind() == value.tagKind() &&
           *fallback == value;
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    std::size_t count = call_->arguments.size();
    while (count > 0 && is_default(count - 1)) --count;
    std::vector<std::string> texts;
    for (std::size_t position = 0; position < count; position += are_options_at(position) ? 4U : 1U) {
      texts.push_back(are_options_at(position) ? options_at(position) : argument(position));
    }
    return texts;
  }

  [[nodiscard]] std::string boxed() const {
    std::vector<std::string> texts;
    for (std::size_t position = 0; position < call_->arguments.size(); ++position) {
      const c10::Type& formal = *schema_->arguments()[position].real_type();
      const auto* slot = slot_at(position);
      const bool is_list = slot != nullptr ? slot->range.is_list : call_->arguments[position].isList();
      const std::string list =
          is_list ? "std::vector<" + type_code(*without_optional(formal).containedType(0)) + '>' : "";
      const std::string text =
          slot != nullptr ? tensors_at(slot->range) : constant_code(call_->arguments[position], formal);
      texts.push_back(call_->arguments[position].isTensor() ? "at::native::wrapped_scalar_tensor(" + text + ')'
                                                            : list + text);
    }
    return concat("metafx::call_operator(", string_code(schema_->name()), ", ", string_code(schema_->overload_name()),
                  ", {", join(texts), "})");
  }

  const PreparedCall* call_;
  const c10::FunctionSchema* schema_;
  std::string_view name_;
  std::span<const std::string> operands_;
};

}  // namespace metafx::detail
