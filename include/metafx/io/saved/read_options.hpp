#pragma once

#include <filesystem>
#include <metafx/io/saved/document.hpp>
#include <metafx/io/saved/read_device.hpp>
#include <metafx/io/saved/read_values.hpp>
#include <metafx/step/step_options.hpp>
#include <string>
#include <string_view>

namespace metafx::detail::saved {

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
  read.tf32 = flag(source, "tf32");
  if (const auto settings = optional_member(source, "allocator"))
    read.allocator = parse_allocator_settings(text(*settings));
  check_options(read);
  return read;
}

}  // namespace metafx::detail::saved
