#pragma once

// The dispatcher's boxed values, and the schemas that describe them.

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/aten/convert.hpp>
#include <string_view>
#include <vector>

namespace metafx::detail {

using Stack = std::vector<c10::IValue>;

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
  for (const c10::IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef(&value, 1)) {
    if (item.isTensor() && item.toTensor().defined()) action(item.toTensor());
  }
}

// A list is copied first, since the caller may still be using it.
inline void replace_tensors(c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> replacement) {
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

// Holds the place of a tensor among arguments that are kept.
inline at::Tensor vacancy() {
  return at::detail::make_tensor<c10::TensorImpl>(c10::DispatchKeySet(), caffe2::TypeMeta(), std::nullopt);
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

}  // namespace metafx::detail
