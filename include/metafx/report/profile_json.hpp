#pragma once

#include <array>
#include <map>
#include <metafx/io/json/write_options.hpp>
#include <metafx/io/json/write_tensors.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/profile/throughput.hpp>
#include <ostream>
#include <span>
#include <string_view>

namespace metafx {
namespace detail {

inline void write_directions(JsonWriter& json, const ForwardBackward& counts) {
  json.object([&] {
    json.key("forward").value(counts.forward);
    json.key("backward").value(counts.backward);
  });
}

inline void write_work_members(JsonWriter& json, const Totals& totals) {
  json.key("parameters").value(totals.parameters);
  write_directions(json.key("flops"), totals.flops);
  json.key("recompute_flops").value(totals.recompute_flops);
  write_directions(json.key("elementwise"), totals.elementwise);
  write_directions(json.key("bytes_moved"), totals.bytes_moved);
  json.key("uncounted_kernels").value(totals.uncounted_kernels);
}

template <class Rows, class WriteHead>
void write_rows(JsonWriter& json, const Rows& rows, WriteHead write_head) {
  json.array(rows, [&](const auto& row) {
    json.object([&] {
      write_head(row);
      write_work_members(json, row);
      json.key("saved_bytes").value(row.saved_bytes);
      json.key("seconds").value(row.seconds);
    });
  });
}

inline void write_cross_entropy(JsonWriter& json, const std::optional<CrossEntropyMemory>& memory) {
  if (!memory) return json.literal("null");
  json.object([&] {
    json.key("peak_bytes").value(memory->peak_bytes);
    json.key("allocated_bytes").value(memory->allocated_bytes);
    write_cuda_memory(json.key("cuda"), memory->cuda);
    json.key("fits").value(memory->fits);
  });
}

inline void write_alive(JsonWriter& json, const AliveTensors& alive) {
  json.object([&] {
    json.key("name").value(alive.name);
    json.key("shape").array(alive.tensor.sizes);
    json.key("dtype").value(name_of(alive.tensor.dtype));
    json.key("count").value(alive.count);
    json.key("bytes").value(alive.bytes);
    json.key("kind").value(name_of(alive.kind));
    json.key("saved_by").value(alive.saved_by);
    json.key("source").value(alive.source);
  });
}

inline void write_memory(JsonWriter& json, const MemoryProfile& memory) {
  json.object([&] {
    json.key("saved_bytes").value(memory.saved_bytes);
    json.key("peak_bytes").value(memory.peak_bytes);
    json.key("allocated_bytes").value(memory.allocated_bytes);
    json.key("at_peak").object([&] {
      json.key("parameters").value(memory.at_peak.parameters);
      json.key("buffers").value(memory.at_peak.buffers);
      json.key("inputs").value(memory.at_peak.inputs);
      json.key("gradients").value(memory.at_peak.gradients);
      json.key("saved_activations").value(memory.at_peak.saved_activations);
      json.key("temporaries").value(memory.at_peak.temporaries);
      json.key("optimizer_state").value(memory.at_peak.optimizer_state);
      json.key("kv_cache").value(memory.at_peak.kv_cache);
    });
    json.key("peak_node").object([&] {
      json.key("name").value(memory.peak_node);
      json.key("op").value(memory.peak_op);
      json.key("module").value(memory.peak_module);
      json.key("phase").value(name_of(memory.peak_phase));
    });
    write_cuda_memory(json.key("cuda"), memory.cuda);
    json.key("fits").value(memory.fits);
    write_cross_entropy(json.key("cross_entropy"), memory.cross_entropy);
    json.key("tensors").array(memory.tensors, [&](const AliveTensors& alive) { write_alive(json, alive); });
  });
}

inline void write_time(JsonWriter& json, const StepTime& time) {
  json.object([&] {
    json.key("forward").value(time.forward);
    json.key("backward").value(time.backward);
    json.key("recompute").value(time.recompute);
    json.key("optimizer").value(time.optimizer);
    json.key("total").value(time.total);
    json.key("idle").value(time.idle);
    json.key("communication").value(time.communication);
    json.key("bubble").value(time.bubble);
  });
}

inline void write_collectives(JsonWriter& json, const std::map<CollectiveKind, CollectiveTotals>& collectives) {
  json.object([&] {
    for (const auto& entry : collectives) {
      json.key(name_of(entry.first)).object([&] {
        json.key("calls").value(entry.second.calls);
        json.key("bytes").value(entry.second.bytes);
        json.key("seconds").value(entry.second.seconds);
      });
    }
  });
}

inline void write_rank(JsonWriter& json, const RankProfile& rank) {
  json.object([&] {
    json.key("first").value(rank.first);
    json.key("count").value(rank.count);
    json.key("host_bytes").value(rank.host_bytes);
    json.key("blocks").array(rank.blocks, [&](const std::vector<std::string>& stage) { json.array(stage); });
    write_memory(json.key("memory"), rank.memory);
    write_time(json.key("seconds"), rank.time);
    write_collectives(json.key("collectives"), rank.collectives);
  });
}

inline void write_throughput(JsonWriter& json, const Throughput& speed) {
  json.object([&] {
    json.key("samples_per_second").value(speed.samples_per_second);
    json.key("tokens_per_second").value(speed.tokens_per_second);
    json.key("share_of_peak_flops").value(speed.share_of_peak_flops);
  });
}

inline void write_stage(JsonWriter& json, const ServingStage& stage) {
  json.object([&] {
    json.key("passes").value(stage.passes);
    json.key("flops").value(stage.flops);
    json.key("seconds").value(stage.seconds);
    json.key("peak_bytes").value(stage.peak_bytes);
    json.key("kv_cache_bytes").value(stage.kv_cache_bytes);
  });
}

inline void write_job(JsonWriter& json, const std::optional<Job>& job) {
  if (!job) return json.literal("null");
  json.object([&] {
    json.key("optimizers").array(job->optimizers);
    json.key("steps").value(job->steps);
    json.key("ranks").value(job->ranks);
    json.key("forward_passes").value(job->forward_passes);
    json.key("backward_passes").value(job->backward_passes);
    json.key("peak_bytes").value(job->peak_bytes);
    if (!job->serving) return;
    write_stage(json.key("prefill"), job->serving->prefill);
    write_stage(json.key("decode"), job->serving->decode);
  });
}

inline void write_profile_members(JsonWriter& json, const Profile& profile) {
  json.key("name").value(profile.name);
  json.key("inference").value(profile.options.inference);
  json.key("eval_mode").value(profile.eval_mode);
  json.key("compile_ignored").value(profile.compile_ignored);
  write_options(json.key("options"), profile.options);
  write_tensors(json.key("inputs"), profile.inputs);
  write_tensors(json.key("outputs"), profile.outputs);
  write_work_members(json, profile);
  json.key("trainable_parameters").value(profile.trainable_parameters);
  json.key("optimizer_flops").value(profile.optimizer_flops);
  json.key("kernels").value(profile.kernels);
  write_memory(json.key("memory"), profile.memory);
  write_time(json.key("seconds"), profile.time);
  json.key("bound_by_host").value(profile.time.is_bound_by_host());
  write_throughput(json.key("throughput"), throughput_of(profile));
  write_collectives(json.key("collectives"), profile.collectives);
  json.key("ranks").array(profile.ranks, [&](const RankProfile& rank) { write_rank(json, rank); });
  write_job(json.key("job"), profile.job);
  json.key("upper_bound").value(profile.upper_bound);
  json.key("uncounted_ops").array(profile.uncounted_ops);
  json.key("ops_without_rule").array(profile.ops_without_rule);
  json.key("assumptions").array(profile.assumptions);
  write_tensors(json.key("unread_parameters"), profile.unread_parameters);
  write_rows(json.key("modules"), profile.modules, [&](const ModuleProfile& module) {
    json.key("path").value(module.path);
    json.key("type").value(module.type);
  });
  write_rows(json.key("ops"), profile.ops, [&](const OpProfile& op) {
    json.key("op").value(op.op);
    json.key("calls").value(op.calls);
  });
  write_rows(json.key("nodes"), profile.nodes, [&](const NodeProfile& node) {
    json.key("name").value(node.name);
    json.key("op").value(node.op);
    json.key("module").value(node.module);
    json.key("source").value(node.source);
    write_tensors(json.key("outputs"), node.outputs);
  });
}

inline void write_profile(JsonWriter& json, const Profile& profile) {
  json.object([&] { write_profile_members(json, profile); });
}

}  // namespace detail

/// Writes every figure of `profile` as JSON, exactly. The keys are listed in docs/formats.md.
inline void write_json(const Profile& profile, std::ostream& out) {
  detail::JsonWriter json(out);
  detail::write_profile(json, profile);
  out << '\n';
}

/// Writes a list of several.
inline void write_json(std::span<const Profile> profiles, std::ostream& out) {
  detail::JsonWriter json(out, 3);
  json.array(profiles, [&](const Profile& profile) { detail::write_profile(json, profile); });
  out << '\n';
}

}  // namespace metafx
