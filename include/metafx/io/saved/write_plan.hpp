#pragma once

#include <filesystem>
#include <metafx/io/json/write_options.hpp>
#include <metafx/io/json/write_tensors.hpp>
#include <metafx/io/saved/versions.hpp>
#include <metafx/plan/plan.hpp>
#include <metafx/support/output_kind.hpp>
#include <ostream>
#include <string>
#include <variant>

namespace metafx {

namespace detail {

inline void write_recomputation(JsonWriter& json, const Checkpoints& checkpoints) {
  json.key("checkpoints").array(checkpoints.regions, [&](CallRange region) {
    json.object([&] {
      json.key("first").value(region.first);
      json.key("last").value(region.last);
    });
  });
}

inline void write_recomputation(JsonWriter& json, const DroppedResults& dropped) {
  json.key("dropped").array(dropped.results, [&](const KernelResult& result) {
    json.object([&] {
      json.key("call").value(result.call);
      json.key("op").value(result.op);
      json.key("occurrence").value(result.occurrence);
      json.key("index").value(result.index);
    });
  });
}

inline void write_kernels(JsonWriter& json, const DroppedKernels& kernels) {
  json.key("weights").array(kernels.weights);
  json.key("results").array(kernels.results, [&](const KernelName& result) {
    json.object([&] {
      json.key("weight").value(result.weight != SIZE_MAX ? std::optional(result.weight) : std::nullopt);
      json.key("visit").value(result.visit);
      json.key("op").value(result.op);
      json.key("occurrence").value(result.occurrence);
      json.key("index").value(result.index);
    });
  });
}

// The keys are listed in docs/formats.md.
inline void write_plan_members(JsonWriter& json, const Plan& plan) {
  json.key("format").value("metafx-plan");
  json.key("version").value(plan_format_version);
  json.key("name").value(plan.name);
  json.key("planner").value(plan.planner);
  json.key("budget_bytes").value(plan.budget_bytes);
  json.key("peak_bytes").value(plan.peak_bytes);
  json.key("unplanned_peak_bytes").value(plan.unplanned_peak_bytes);
  json.key("allocated_bytes").value(plan.allocated_bytes);
  write_cuda_memory(json.key("cuda"), plan.cuda);
  json.key("recompute_flops").value(plan.recompute_flops);
  json.key("forward_flops").value(plan.forward_flops);
  json.key("seconds").value(plan.seconds);
  json.key("unplanned_seconds").value(plan.unplanned_seconds);
  json.key("upper_bound").value(plan.upper_bound);
  if (!plan.assumptions.empty()) json.key("assumptions").array(plan.assumptions);
  json.key("uncounted_ops").array(plan.uncounted_ops);
  // As text, since many readers of JSON round a number of 64 bits.
  json.key("signature").value(std::to_string(plan.signature));
  write_tensors(json.key("inputs"), plan.inputs);
  write_options(json.key("options"), plan.options);
  json.key("modules").array(plan.modules, [&](const RecomputedModule& module) {
    json.object([&] {
      json.key("path").value(module.path);
      json.key("ops").array(module.ops);
      json.key("bytes").value(module.bytes);
      json.key("flops").value(module.flops);
      json.key("seconds").value(module.seconds);
    });
  });
  std::visit([&](const auto& decided) { write_recomputation(json, decided); }, plan.recomputation);
  if (plan.kernels) json.key("kernels").object([&] { write_kernels(json, *plan.kernels); });
}

}  // namespace detail

/// Writes all of `plan` as JSON.
inline void write_json(const Plan& plan, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] { detail::write_plan_members(json, plan); });
  out << '\n';
}

/// Saves a plan for `load_plan`. If that fails, `file` is as it was.
inline void save_plan(const Plan& plan, const std::filesystem::path& file) {
  detail::save_output(file, detail::plan_output, [&](std::ostream& out) { write_json(plan, out); });
}

}  // namespace metafx
