#pragma once

// The leaves of the JSON that torch.export writes (torch/_export/serde/schema.py, major version 8).

#include <array>
#include <limits>
#include <metafx/io/json/reader.hpp>
#include <metafx/meta/meta_tensor.hpp>
#include <metafx/symbolic/size_expression.hpp>
#include <optional>
#include <string_view>
#include <utility>

namespace metafx::detail::pt2 {

using namespace json;

inline constexpr Int schema_major = 8;

inline double floating_point(Json value) {
  if (!value.is_string()) return as<double>(value, "a number");
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (text(value) == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (text(value) != "Infinity" && text(value) != "-Infinity") fail_to_read(value, "a number");
  return text(value) == "Infinity" ? infinity : -infinity;
}

// A union is an object with one key, which names the alternative.
struct Alternative {
  std::string_view kind;
  Json value;
};

inline Alternative alternative(Json value) {
  const JsonObject object = members(value);
  if (object.size() != 1) fail_to_read(value, "an object with one key");
  return {object.begin().key(), object.begin().value()};
}

inline DType dtype(Json code) {
  using enum DType;
  constexpr std::array common{UInt8,   Int8,      Int16,     Int32,      Int64, Float16, Float32,
                              Float64, Complex32, Complex64, Complex128, Bool,  BFloat16};
  constexpr std::array later{UInt16,         Float8E4M3FN,  Float8E5M2, Float8E4M3FNUZ,
                             Float8E5M2FNUZ, Float8E8M0FNU, UInt32,     UInt64};
  constexpr Int first_later = 28;
  const Int number = integer(code);
  if (number >= 1 && number <= std::ssize(common)) return common[to_index(number - 1)];
  require<Error>(number >= first_later && number - first_later < std::ssize(later), "the dtype numbered ", number,
                 " is not supported");
  return later[to_index(number - first_later)];
}

inline MemoryFormat memory_format(Json code) {
  using enum MemoryFormat;
  constexpr std::array formats{Contiguous, ChannelsLast, ChannelsLast3d, Preserve};
  const Int number = integer(code);
  require<Error>(number >= 1 && number <= std::ssize(formats), "the memory format numbered ", number,
                 " is not supported");
  return formats[to_index(number - 1)];
}

inline void require_strided(Json layout) {
  constexpr Int strided = 7;
  require<Error>(integer(layout) == strided, "only dense tensors are supported, not sparse ones");
}

inline std::string_view device_type(Json tensor_meta) { return text(member(member(tensor_meta, "device"), "type")); }

inline Int size(Json sym_int, const SymbolValues& value_of) {
  const auto [kind, value] = alternative(sym_int);
  return kind == "as_int" ? integer(value) : evaluate_size(text(member(value, "expr_str")), value_of);
}

inline MetaTensor tensor(Json tensor_meta, const SymbolValues& value_of) {
  require_strided(member(tensor_meta, "layout"));
  MetaTensor meta{.storage_offset = size(member(tensor_meta, "storage_offset"), value_of),
                  .dtype = dtype(member(tensor_meta, "dtype")),
                  .requires_grad = boolean(member(tensor_meta, "requires_grad"))};
  for (const Json entry : items(member(tensor_meta, "sizes"))) meta.sizes.push_back(size(entry, value_of));
  for (const Json entry : items(member(tensor_meta, "strides"))) meta.strides.push_back(size(entry, value_of));
  meta.check_geometry();
  meta.storage_bytes = meta.extent_bytes();
  return meta;
}

// What `sym_size` and its kin answer.
inline Int query_size(std::string_view function, const MetaTensor& tensor, Int dim) {
  if (function == "sym_numel") return tensor.numel();
  if (function == "sym_storage_offset") return tensor.storage_offset;
  if (function == "sym_size") return tensor.size(dim);
  require<Error>(function == "sym_stride", "the query ", function, " of a tensor is not supported");
  return tensor.stride(dim);
}

}  // namespace metafx::detail::pt2
