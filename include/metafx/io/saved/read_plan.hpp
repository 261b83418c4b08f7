#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <metafx/io/saved/read_options.hpp>
#include <metafx/io/saved/versions.hpp>
#include <metafx/plan/plan.hpp>
#include <string>
#include <vector>

namespace metafx::detail::saved {

inline Count count(Json value) {
  if (value.is_string()) {
    Count read;
    for (const char digit : text(value)) {
      if (!is_digit(digit)) fail_to_read(value, "a count");
      read = (read * 10) + (digit - '0');
    }
    return read;
  }
  return as<std::uint64_t>(value, "a count");
}

inline std::uint64_t signature(Json value) {
  const std::string_view digits = text(value);
  std::uint64_t read = 0;
  const auto [end, error] = std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), read);
  if (error != std::errc() || end != std::to_address(digits.end())) fail_to_read(value, "a signature of digits");
  return read;
}

inline Recomputation recomputation(Json plan) {
  if (const auto list = optional_member(plan, "dropped")) {
    DroppedResults dropped;
    for (const Json result : items(*list)) {
      dropped.results.push_back({position(member(result, "call")), std::string(text(member(result, "op"))),
                                 position(member(result, "occurrence")), position(member(result, "index"))});
    }
    return dropped;
  }
  Checkpoints checkpoints;
  for (const Json region : items(member(plan, "checkpoints"))) {
    checkpoints.regions.push_back({position(member(region, "first")), position(member(region, "last"))});
  }
  return checkpoints;
}

inline DroppedKernels dropped_kernels(Json source) {
  DroppedKernels kernels{texts(source, "weights")};
  for (const Json result : items(member(source, "results"))) {
    const auto weight = optional_member(result, "weight");
    kernels.results.insert({weight ? position(*weight) : SIZE_MAX, position(member(result, "visit")),
                            std::string(text(member(result, "op"))), position(member(result, "occurrence")),
                            position(member(result, "index"))});
  }
  return kernels;
}

inline void read_figures(Json source, Plan& plan) {
  plan.peak_bytes = integer(member(source, "peak_bytes"));
  plan.unplanned_peak_bytes = integer(member(source, "unplanned_peak_bytes"));
  // A plan that was made before scratch space was counted has none.
  const auto allocated = optional_member(source, "allocated_bytes");
  plan.allocated_bytes = allocated ? integer(*allocated) : plan.peak_bytes;
  if (const auto cuda = optional_member(source, "cuda")) {
    plan.cuda = {integer(member(*cuda, "allocated_bytes")), integer(member(*cuda, "reserved_bytes")),
                 integer(member(*cuda, "workspace_bytes")), integer(member(*cuda, "context_bytes")),
                 flag(*cuda, "frees_cache")};
  }
  plan.recompute_flops = count(member(source, "recompute_flops"));
  plan.forward_flops = count(member(source, "forward_flops"));
  plan.seconds = real(member(source, "seconds"));
  plan.unplanned_seconds = real(member(source, "unplanned_seconds"));
  plan.upper_bound = boolean(member(source, "upper_bound"));
  plan.uncounted_ops = texts(source, "uncounted_ops");
  plan.assumptions = texts(source, "assumptions");
  for (const Json module : items(member(source, "modules"))) {
    plan.modules.push_back({std::string(text(member(module, "path"))), texts(module, "ops"),
                            integer(member(module, "bytes")), count(member(module, "flops")),
                            real(member(module, "seconds"))});
  }
}

inline Plan plan(Json root) {
  Plan plan{.name = std::string(text(member(root, "name"))),
            .planner = std::string(text(member(root, "planner"))),
            .signature = signature(member(root, "signature")),
            .options = step_options(member(root, "options")),
            .budget_bytes = integer(member(root, "budget_bytes")),
            .recomputation = recomputation(root)};
  for (const Json input : items(member(root, "inputs"))) {
    const MetaTensor tensor = MetaTensor{}.new_empty_strided(
        dims(member(input, "shape")), dims(member(input, "strides")), dtype(member(input, "dtype")));
    plan.inputs.push_back({std::string(text(member(input, "name"))), tensor});
  }
  read_figures(root, plan);
  if (const auto kernels = optional_member(root, "kernels")) plan.kernels = dropped_kernels(*kernels);
  return plan;
}

}  // namespace metafx::detail::saved
