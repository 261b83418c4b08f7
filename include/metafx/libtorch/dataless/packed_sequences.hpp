#pragma once

// Packed sequences, whose sizes are in the data of a tensor.

#include <ATen/ops/full.h>

#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <optional>
#include <span>

namespace metafx::detail {

// The position of the argument whose data the operator reads to learn its sizes.
inline std::optional<std::size_t> position_of_packing(const c10::FunctionSchema& schema) {
  const std::string_view name = short_name(schema);
  const auto found = schema.argumentIndexWithName(name == "_pack_padded_sequence" ? "lengths" : "batch_sizes");
  const bool reads_it =
      found && schema.name().starts_with("aten::") && is_tensor_type(*schema.arguments()[to_index(*found)].type());
  return reads_it ? std::optional(to_index(*found)) : std::nullopt;
}

// Where the lengths or batch sizes at `position` have no values, puts those of sequences of full length in their place,
// and returns true. The first argument has the sequences, padded or packed.
inline bool assume_full_length(const c10::FunctionSchema& schema, std::size_t position,
                               std::span<c10::IValue> arguments) {
  const at::Tensor& given = arguments[position].toTensor();
  const DatalessStorage* storage = dataless_storage(given);
  if (storage == nullptr || storage->has_values() || given.numel() == 0) return false;
  const at::Tensor& sequences = arguments.front().toTensor();
  const bool is_padded = schema.arguments()[position].name() == "lengths";
  const Int each = is_padded ? sequences.size(arguments.back().toBool() ? 1 : 0) : sequences.size(0) / given.numel();
  const Untraced untraced;
  arguments[position] = at::full(given.sizes(), each, at::kLong);
  return true;
}

}  // namespace metafx::detail
