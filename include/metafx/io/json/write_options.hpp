#pragma once

// The JSON of a step's options and of its memory on a GPU, which profiles, saved steps and plans share.

#include <metafx/device/cuda_memory.hpp>
#include <metafx/io/json/write_device.hpp>
#include <metafx/io/json/writer.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>

namespace metafx::detail {

inline void write_options(JsonWriter& json, const StepOptions& options) {
  json.object([&] {
    json.key("inference").value(options.inference);
    write_device(json.key("device"), options.device);
    json.key("autocast").value(options.autocast ? std::optional(name_of(*options.autocast)) : std::nullopt);
    json.key("loss").value(name_of(options.loss));
    json.key("keep_outputs").value(options.keep_outputs);
    json.key("accumulation").value(options.accumulation);
    json.key("optimizer").value(name_of(options.optimizer));
    json.key("foreach").value(options.foreach);
    json.key("master_weights").value(options.master_weights);
    json.key("zero").value(options.zero.stage);
    json.key("ranks").value(options.zero.ranks);
    if (options.loss == Loss::Sum) json.key("sum_is_chosen").value(true);
    if (options.fused) json.key("fused").value(true);
    if (options.eval_mode) json.key("eval_mode").value(true);
    if (options.tf32) json.key("tf32").value(true);
    if (options.allocator != AllocatorSettings{}) json.key("allocator").value(concat(options.allocator));
  });
}

inline void write_cuda_memory(JsonWriter& json, const std::optional<CudaMemory>& memory) {
  if (!memory) return json.literal("null");
  json.object([&] {
    json.key("allocated_bytes").value(memory->allocated_bytes);
    json.key("reserved_bytes").value(memory->reserved_bytes);
    json.key("workspace_bytes").value(memory->workspace_bytes);
    json.key("context_bytes").value(memory->context_bytes);
  });
}

}  // namespace metafx::detail
