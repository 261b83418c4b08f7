#pragma once

#include <filesystem>
#include <metafx/io/saved/document.hpp>
#include <metafx/io/saved/read_device.hpp>
#include <metafx/io/saved/read_values.hpp>
#include <metafx/step/step_options.hpp>
#include <string>
#include <string_view>

namespace metafx::detail::saved {

inline std::optional<DType> optional_dtype(Json source, std::string_view key) {
  const auto given = optional_member(source, key);
  return given ? std::optional(dtype(*given)) : std::nullopt;
}

inline Layout layout(Json source) {
  return {.dp = integer(member(source, "dp")),
          .fsdp = integer(member(source, "fsdp")),
          .tp = integer(member(source, "tp")),
          .pp = integer(member(source, "pp")),
          .sequence_parallel = boolean(member(source, "sequence_parallel")),
          .micro_batches = integer(member(source, "micro_batches")),
          .schedule = named<PipelineSchedule, 3>(member(source, "schedule")),
          .stages_per_rank = integer(member(source, "stages_per_rank")),
          .param_dtype = optional_dtype(source, "param_dtype"),
          .reduce_dtype = optional_dtype(source, "reduce_dtype"),
          .checkpoint_blocks = boolean(member(source, "checkpoint_blocks")),
          .offload_activations = flag(source, "offload_activations"),
          .offload_optimizer = flag(source, "offload_optimizer")};
}

inline Cluster cluster(Json source) {
  const auto link = [](Json of) { return Link{real(member(of, "bandwidth")), real(member(of, "latency"))}; };
  return {.gpus_per_node = integer(member(source, "gpus_per_node")),
          .within_node = link(member(source, "within_node")),
          .between_nodes = link(member(source, "between_nodes")),
          .launch_seconds = real(member(source, "launch_seconds")),
          .ramp_seconds = real(member(source, "ramp_seconds")),
          .switch_speedup = real(member(source, "switch_speedup"))};
}

inline StepOptions step_options(Json source) {
  StepOptions read{.inference = boolean(member(source, "inference")),
                   .device = device(member(source, "device")),
                   .loss = named<Loss, 2>(member(source, "loss")),
                   .keep_outputs = boolean(member(source, "keep_outputs")),
                   .accumulation = integer(member(source, "accumulation")),
                   .optimizer = named<Optimizer, 6>(member(source, "optimizer")),
                   .foreach = boolean(member(source, "foreach")),
                   .master_weights = boolean(member(source, "master_weights")),
                   .zero = {static_cast<int>(position(member(source, "zero"))), integer(member(source, "ranks"))}};
  read.autocast = optional_dtype(source, "autocast");
  if (read.loss == Loss::Sum && !flag(source, "sum_is_chosen")) read.loss = Loss::Unstated;
  read.fused = flag(source, "fused");
  read.eval_mode = flag(source, "eval_mode");
  read.tf32 = flag(source, "tf32");
  if (const auto settings = optional_member(source, "allocator"))
    read.allocator = parse_allocator_settings(text(*settings));
  if (const auto given = optional_member(source, "parallel")) read.parallel = layout(*given);
  if (const auto given = optional_member(source, "cluster")) read.cluster = cluster(*given);
  check_options(read);
  return read;
}

}  // namespace metafx::detail::saved
