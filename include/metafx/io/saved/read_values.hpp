#pragma once

// Reads the small values of a saved graph.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <metafx/io/json/reader.hpp>
#include <metafx/ir/node_kind.hpp>
#include <metafx/meta/meta_tensor.hpp>
#include <metafx/op/attribute.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail::saved {

using namespace json;

inline std::uint32_t position(Json value) {
  if (integer(value) < 0 || integer(value) >= INT32_MAX) fail_to_read(value, "a position");
  return static_cast<std::uint32_t>(integer(value));
}

std::string spelling_of(auto enumerator) {
  if constexpr (requires { name_of(enumerator); }) {
    return std::string(name_of(enumerator));
  } else {
    return concat(enumerator);
  }
}

// The one of the first `Count` enumerators that is written as `value`.
template <class Enum, int Count>
Enum named(Json value) {
  const std::string given = lower_case(text(value));
  for (int i = 0; i < Count; ++i) {
    if (spelling_of(static_cast<Enum>(i)) == given) return static_cast<Enum>(i);
  }
  std::vector<std::string> names;
  names.reserve(Count);
  for (int i = 0; i < Count; ++i) names.push_back(spelling_of(static_cast<Enum>(i)));
  fail_at(value, '\'', text(value), "' is not known: there are ", join(names));
}

inline DType dtype(Json value) { return named<DType, dtype_facts.size()>(value); }

inline bool is_number(Json value) {
  return value.is_number() || value.is_bool() || optional_member(value, "float") || optional_member(value, "complex");
}

inline Scalar number(Json value) {
  if (value.is_bool()) return boolean(value);
  if (value.is_int64()) return integer(value);
  if (!value.is_object()) return as<double>(value, "a number");
  if (const auto parts = optional_member(value, "complex")) {
    if (items(*parts).size() != 2) fail_to_read(*parts, "a real and an imaginary part");
    return Scalar::complex(number(items(*parts).at(0).value()).to_double(),
                           number(items(*parts).at(1).value()).to_double());
  }
  const std::string_view special = text(member(value, "float"));
  if (special.ends_with("nan")) return std::numeric_limits<double>::quiet_NaN();
  if (special != "inf" && special != "-inf") fail_to_read(value, "inf, -inf or nan");
  return std::numeric_limits<double>::infinity() * (special == "inf" ? 1 : -1);
}

inline Dims dims(Json list) {
  Dims values;
  for (const Json item : items(list)) values.push_back(integer(item));
  return values;
}

inline Attribute attribute(Json value) {
  if (value.is_null()) return {};
  if (is_number(value)) return number(value);
  if (value.is_string()) return std::string(text(value));
  if (const auto found = optional_member(value, "dtype")) return dtype(*found);
  if (const auto found = optional_member(value, "memory_format")) return named<MemoryFormat, 4>(*found);
  if (const auto found = optional_member(value, "device")) return named<Device, 2>(*found);
  if (const auto first = optional_member(value, "operand")) {
    const auto count = optional_member(value, "count");
    return OperandRange{position(*first), count ? position(*count) : 1, count.has_value()};
  }
  std::vector<Scalar> numbers;
  for (const Json item : items(value)) numbers.push_back(number(item));
  return numbers;
}

inline Mode mode(Json call) {
  Mode read;
  if (const auto found = optional_member(call, "grad_enabled")) read.grad_enabled = boolean(*found);
  if (const auto found = optional_member(call, "autocast")) read.autocast = dtype(*found);
  read.autocast_disabled = flag(call, "autocast_disabled");
  if (const auto found = optional_member(call, "cuda_autocast")) read.cuda_autocast = dtype(*found);
  return read;
}

// Its storage id is left to the caller.
inline MetaTensor tensor(Json source) {
  const MetaTensor read{.sizes = dims(member(source, "shape")),
                        .strides = dims(member(source, "strides")),
                        .storage_offset = integer(member(source, "storage_offset")),
                        .storage_bytes = integer(member(source, "storage_bytes")),
                        .dtype = dtype(member(source, "dtype")),
                        .device = named<Device, 2>(member(source, "device")),
                        .requires_grad = boolean(member(source, "requires_grad"))};
  if (!read.defined()) return {};
  read.check_geometry();
  if (read.storage_bytes < read.extent_bytes()) fail_at(source, read, " is larger than its storage");
  return read;
}

}  // namespace metafx::detail::saved
