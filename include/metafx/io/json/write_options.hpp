#pragma once

// The JSON of a step's options and of its memory on a GPU, which profiles, saved steps and plans share.

#include <metafx/device/cuda_memory.hpp>
#include <metafx/io/json/write_device.hpp>
#include <metafx/io/json/writer.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>

namespace metafx::detail {

inline void write_dtype(JsonWriter& json, std::optional<DType> dtype) {
  json.value(dtype ? std::optional(name_of(*dtype)) : std::nullopt);
}

inline void write_layout(JsonWriter& json, const Layout& layout) {
  json.object([&] {
    json.key("dp").value(layout.dp);
    json.key("fsdp").value(layout.fsdp);
    json.key("tp").value(layout.tp);
    json.key("pp").value(layout.pp);
    json.key("sequence_parallel").value(layout.sequence_parallel);
    json.key("micro_batches").value(layout.micro_batches);
    json.key("schedule").value(name_of(layout.schedule));
    json.key("stages_per_rank").value(layout.stages_per_rank);
    write_dtype(json.key("param_dtype"), layout.param_dtype);
    write_dtype(json.key("reduce_dtype"), layout.reduce_dtype);
    json.key("checkpoint_blocks").value(layout.checkpoint_blocks);
    json.key("offload_activations").value(layout.offload_activations);
    json.key("offload_optimizer").value(layout.offload_optimizer);
  });
}

inline void write_cluster(JsonWriter& json, const Cluster& cluster) {
  const auto write_link = [&](std::string_view key, const Link& link) {
    json.key(key).object([&] {
      json.key("bandwidth").value(link.bandwidth);
      json.key("latency").value(link.latency);
    });
  };
  json.object([&] {
    json.key("gpus_per_node").value(cluster.gpus_per_node);
    write_link("within_node", cluster.within_node);
    write_link("between_nodes", cluster.between_nodes);
    json.key("launch_seconds").value(cluster.launch_seconds);
    json.key("ramp_seconds").value(cluster.ramp_seconds);
    json.key("switch_speedup").value(cluster.switch_speedup);
  });
}

inline void write_options(JsonWriter& json, const StepOptions& options) {
  json.object([&] {
    json.key("inference").value(options.inference);
    write_device(json.key("device"), options.device);
    write_dtype(json.key("autocast"), options.autocast);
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
    if (options.parallel != Layout{}) write_layout(json.key("parallel"), options.parallel);
    if (options.cluster) write_cluster(json.key("cluster"), *options.cluster);
  });
}

inline void write_cuda_memory(JsonWriter& json, const std::optional<CudaMemory>& memory) {
  if (!memory) return json.literal("null");
  json.object([&] {
    json.key("allocated_bytes").value(memory->allocated_bytes);
    json.key("reserved_bytes").value(memory->reserved_bytes);
    json.key("workspace_bytes").value(memory->workspace_bytes);
    json.key("context_bytes").value(memory->context_bytes);
    json.key("frees_cache").value(memory->frees_cache);
  });
}

}  // namespace metafx::detail
