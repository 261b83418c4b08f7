#pragma once

#include <filesystem>
#include <initializer_list>
#include <metafx/io/saved/document.hpp>
#include <metafx/io/saved/read_values.hpp>
#include <metafx/step/step_options.hpp>
#include <metafx/support/parse_bytes.hpp>
#include <string>
#include <string_view>

namespace metafx::detail::saved {

inline double real(Json value) { return as<double>(value, "a number"); }

// People write device files by hand, so a misspelt key must not pass for a missing one.
inline void require_known_keys(Json object, std::initializer_list<std::string_view> known) {
  for (const auto [key, value] : members(object)) {
    require<Error>(std::ranges::find(known, key) != known.end(), "the key '", key, "' is not known: there are ",
                   join(known));
  }
}

inline Int amount(Json value) {
  if (value.is_string()) return parse_bytes(text(value));
  return value.is_int64() ? integer(value) : floor_to_int(real(value));
}

inline FlopRates flop_rates(Json source) {
  require_known_keys(source, {"float64", "float32", "tf32", "float16", "float8"});
  const auto rate = [&](std::string_view key) { return optional_member(source, key) ? real(member(source, key)) : 0; };
  return {rate("float64"), rate("float32"), rate("tf32"), rate("float16"), rate("float8")};
}

inline AnyDevice device(Json source) {
  require_known_keys(source,
                     {"name", "kind", "memory_bytes", "bandwidth", "flops", "compute_capability", "context_bytes"});
  AnyDevice read = named<Device, 2>(member(source, "kind")) == Device::CUDA ? AnyDevice(A100{}) : AnyDevice();
  read.name = text(member(source, "name"));
  read.bandwidth = real(member(source, "bandwidth"));
  read.flops = flop_rates(member(source, "flops"));
  read.memory_bytes.reset();
  if (const auto given = optional_member(source, "memory_bytes")) read.memory_bytes = amount(*given);
  if (const auto given = optional_member(source, "context_bytes")) read.context_bytes = amount(*given);
  if (const auto given = optional_member(source, "compute_capability")) {
    require<Error>(given->is_int64(), "compute_capability is a whole number: 89 stands for 8.9");
    read.compute_capability = static_cast<int>(position(*given));
  }
  check_device(read);
  return read;
}

inline StepOptions step_options(Json source) {
  StepOptions read{.inference = boolean(member(source, "inference")),
                   .device = device(member(source, "device")),
                   .loss = named<Loss, 2>(member(source, "loss")),
                   .keep_outputs = boolean(member(source, "keep_outputs")),
                   .accumulation = integer(member(source, "accumulation")),
                   .optimizer = named<Optimizer, 5>(member(source, "optimizer")),
                   .foreach = boolean(member(source, "foreach")),
                   .master_weights = boolean(member(source, "master_weights")),
                   .zero = {static_cast<int>(position(member(source, "zero"))), integer(member(source, "ranks"))}};
  if (const auto precision = optional_member(source, "autocast")) read.autocast = dtype(*precision);
  check_options(read);
  return read;
}

}  // namespace metafx::detail::saved
