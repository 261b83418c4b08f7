#pragma once

#include <filesystem>
#include <initializer_list>
#include <metafx/io/saved/document.hpp>
#include <metafx/io/saved/read_values.hpp>
#include <metafx/step/step_options.hpp>
#include <string>
#include <string_view>

namespace metafx::detail::saved {

inline double real(Json value) { return as<double>(value, "a number"); }

// A misspelt key must not pass for a missing one.
inline void require_known_keys(Json object, std::initializer_list<std::string_view> known) {
  for (const auto [key, value] : members(object)) {
    if (std::ranges::find(known, key) == known.end())
      fail_at(object, "the key '", key, "' is not known: there are ", join(known));
  }
}

// As `write_device` wrote it.
inline AnyDevice device(Json source) {
  require_known_keys(source,
                     {"name", "kind", "memory_bytes", "bandwidth", "flops", "compute_capability", "context_bytes"});
  AnyDevice read;
  read.name = text(member(source, "name"));
  read.kind = named<Device, 2>(member(source, "kind"));
  read.bandwidth = real(member(source, "bandwidth"));
  const auto rate = [&](std::string_view key) { return real(member(member(source, "flops"), key)); };
  read.flops = {rate("float64"), rate("float32"), rate("tf32"), rate("float16"), rate("float8")};
  if (const auto given = optional_member(source, "memory_bytes")) read.memory_bytes = integer(*given);
  read.context_bytes = integer(member(source, "context_bytes"));
  read.compute_capability = static_cast<int>(position(member(source, "compute_capability")));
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
  if (read.loss == Loss::Sum && !flag(source, "sum_is_chosen")) read.loss = Loss::Unstated;
  read.fused = flag(source, "fused");
  read.eval_mode = flag(source, "eval_mode");
  check_options(read);
  return read;
}

}  // namespace metafx::detail::saved
