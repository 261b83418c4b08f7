#pragma once

// How names and values are spelled in generated C++.

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <metafx/libtorch/aten/boxed.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

// Gives out identifiers that are distinct, and no keyword, macro or name that generated code uses.
class Identifiers {
 public:
  std::string claim(std::string_view wanted) {
    std::string base;
    for (const char c : wanted) {
      const bool is_kept = is_word_character(c) && c != '_';
      if (is_kept) base += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;  // macros are in capitals
      if (!is_kept && !base.empty() && base.back() != '_') base += '_';
    }
    if (base.ends_with('_')) base.pop_back();
    if (base.empty() || is_digit(base[0])) base = base.empty() ? "value" : "layer_" + base;
    const bool is_function = base.starts_with("checkpoint_") || base.starts_with("offload_");
    if (is_function || reserved.find(' ' + base + ' ') != std::string_view::npos) base += "_value";
    std::string name = base;
    for (int& suffix = suffixes_[base]; !taken_.insert(name).second;) name = concat(base, '_', ++suffix);
    return name;
  }

 private:
  static constexpr std::string_view reserved =
      " alignas alignof and and_eq asm assert at auto bitand bitor bool break c10 case catch char char16_t char32_t "
      "char8_t class "
      "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
      "default delete "
      "device do double dynamic_cast else enum errno explicit export extern false float for forward friend goto i386 "
      "if inline int "
      "linux long metafx mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
      "register "
      "reinterpret_cast requires return run_on short signed sizeof static static_assert static_cast std stderr stdin "
      "stdout struct "
      "switch template tensors this thread_local throw torch true try typedef typeid typename typeof union unix "
      "unsigned using "
      "virtual void volatile wchar_t while xor xor_eq ";

  std::set<std::string> taken_;
  std::map<std::string, int> suffixes_;
};

inline bool is_identifier(std::string_view name) {
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_word_character);
}

// Octal escapes have a fixed length, so they cannot run into the next character.
inline std::string string_code(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    const bool is_plain = code >= ' ' && code < 0x7f && c != '"' && c != '\\' && c != '?';
    literal += is_plain ? std::string(1, c) : concat('\\', code / 64, (code / 8) % 8, code % 8);
  }
  return literal + '"';
}

inline std::string number_code(Scalar number) {
  const double value = number.to_double();
  if (number.is_complex())
    return concat("c10::complex<double>(", number_code(value), ", ", number_code(number.imaginary()), ')');
  if (std::isnan(value)) return "std::numeric_limits<double>::quiet_NaN()";
  if (std::isinf(value)) return concat(value < 0 ? "-" : "", "std::numeric_limits<double>::infinity()");
  if (number == Scalar(INT64_MAX)) return "INT64_MAX";
  return number == Scalar(INT64_MIN) ? "INT64_MIN" : concat(number);
}

inline std::string dtype_code(at::ScalarType type) { return concat("at::k", c10::toString(type)); }

// A value that is no tensor, as the type `formal` wants it. Lists come without their type.
inline std::string constant_code(const c10::IValue& value, const c10::Type& formal) {
  if (value.isNone()) return "std::nullopt";
  const c10::Type& type = without_optional(formal);
  switch (type.kind()) {
    case c10::TypeKind::ScalarTypeType: return dtype_code(value.toScalarType());
    case c10::TypeKind::MemoryFormatType: return concat("at::MemoryFormat::", value.toMemoryFormat());
    case c10::TypeKind::LayoutType: return "at::kStrided";
    case c10::TypeKind::DeviceObjType: return value.toDevice().is_cpu() ? "device" : "at::Device(at::kCUDA)";
    default: break;
  }
  if (value.isString()) return string_code(value.toStringRef());
  if (value.isTensor()) return number_code(unwrap_number(value.toTensor()));
  if (!value.isList()) return number_code(scalar_of(value.toScalar()));
  std::vector<std::string> items;
  for (const c10::IValue& item : value.toListRef()) items.push_back(constant_code(item, *type.containedType(0)));
  return '{' + join(items) + '}';
}

// The C++ type of an argument, for where braces or std::nullopt alone would fit several overloads.
inline std::string type_code(const c10::Type& formal) {
  const c10::Type& type = without_optional(formal);
  if (&type != &formal)
    return type_code(type) == "at::IntArrayRef" ? "at::OptionalIntArrayRef" : "std::optional<" + type_code(type) + '>';
  switch (type.kind()) {
    case c10::TypeKind::TensorType: return "at::Tensor";
    case c10::TypeKind::NumberType: return "at::Scalar";
    case c10::TypeKind::FloatType: return "double";
    case c10::TypeKind::BoolType: return "bool";
    case c10::TypeKind::StringType: return "std::string_view";
    case c10::TypeKind::ScalarTypeType: return "at::ScalarType";
    case c10::TypeKind::MemoryFormatType: return "at::MemoryFormat";
    case c10::TypeKind::LayoutType: return "at::Layout";
    case c10::TypeKind::DeviceObjType: return "at::Device";
    case c10::TypeKind::GeneratorType: return "at::Generator";
    case c10::TypeKind::ListType: break;
    default: return "int64_t";
  }
  const std::string item = type_code(*type.containedType(0));
  if (item == "std::optional<at::Tensor>") return "c10::List<" + item + '>';
  if (item == "at::Tensor") return "at::TensorList";
  return item == "int64_t" ? "at::IntArrayRef" : "at::ArrayRef<" + item + '>';
}

}  // namespace metafx::detail
