#pragma once

// Sequences whose lengths are in the data of a tensor.

#include <ATen/ops/full.h>

#include <cstddef>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace metafx::detail {

// The positions of the arguments whose data the operator reads to learn its sizes.
inline std::vector<std::size_t> positions_of_lengths(const c10::FunctionSchema& schema) {
  std::vector<std::size_t> positions;
  const std::string_view op = short_name(schema);
  for (std::size_t i = 0; i < schema.arguments().size() && schema.name().starts_with("aten::"); ++i) {
    const std::string& name = schema.arguments()[i].name();
    const bool holds_lengths =
        name == "batch_sizes" || (name.ends_with("lengths") && (op == "_pack_padded_sequence" || op == "ctc_loss"));
    if (holds_lengths && is_tensor_type(*schema.arguments()[i].type())) positions.push_back(i);
  }
  return positions;
}

// What each of `count` lengths or batch sizes is, if every sequence has the full length.
inline Int full_length(std::string_view argument, Int count, std::span<const c10::IValue> arguments) {
  const at::Tensor& sequences = arguments[argument == "target_lengths" ? 1 : 0].toTensor();
  if (argument == "lengths") return sequences.size(arguments.back().toBool() ? 1 : 0);
  if (argument == "input_lengths") return sequences.size(0);
  return (argument == "target_lengths" ? sequences.numel() : sequences.size(0)) / count;
}

// Where the lengths or batch sizes at `position` have no values, puts those of sequences of full length in their place,
// and returns true.
inline bool assume_full_length(const c10::FunctionSchema& schema, std::size_t position,
                               std::span<c10::IValue> arguments) {
  const at::Tensor& given = arguments[position].toTensor();
  const DatalessStorage* storage = dataless_storage(given);
  if (storage == nullptr || storage->has_values() || given.numel() == 0) return false;
  const Int each = full_length(schema.arguments()[position].name(), given.numel(), arguments);
  const Untraced untraced;
  arguments[position] = at::full(given.sizes(), each, at::kLong);
  return true;
}

}  // namespace metafx::detail
