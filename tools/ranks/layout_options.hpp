#pragma once

// The options that divide a step among ranks.

#include <CLI/CLI.hpp>
#include <metafx/device/cluster_description.hpp>
#include <metafx/step/step_options.hpp>
#include <set>
#include <string>
#include <string_view>

#include "../arguments.hpp"

namespace metafx::cli {

// `fsdp=8,tp=2`, with spaces or none.
inline void parse_degrees(std::string_view text, Layout& layout) {
  const Choices<Int Layout::*> axes{
      {"dp", &Layout::dp}, {"fsdp", &Layout::fsdp}, {"tp", &Layout::tp}, {"pp", &Layout::pp}};
  std::set<std::string> seen;
  require<Error>(!detail::trimmed(text).empty(), "the form is fsdp=8,tp=2");
  while (!(text = detail::trimmed(text)).empty()) {
    std::string_view degree = detail::take_until(text, ",");
    require<Error>(degree.find('=') != std::string_view::npos, '\'', degree,
                   "' has no number: the form is fsdp=8,tp=2");
    const std::string_view axis = detail::trimmed(detail::take_until(degree, "="));
    const auto member = choose(axis, axes);
    require<Error>(seen.insert(usual_spelling(axis)).second, axis, " is given twice");
    layout.*member = parse_count("--parallel", detail::trimmed(degree), 1);
  }
}

inline void add_layout_options(CLI::App& app, StepOptions& step, detail::ClusterDescription& cluster) {
  using enum PipelineSchedule;
  Layout& layout = step.parallel;
  const Choices<DType> dtypes{{"bf16", DType::BFloat16}, {"fp16", DType::Float16}, {"fp32", DType::Float32}};
  app.option_defaults()->group("Several ranks");
  add_text(app, "--parallel", "dp=N,fsdp=N,tp=N,pp=N", "The ranks along each axis. --batch is then that of all",
           [&](const std::string& text) { parse_degrees(text, layout); });
  add_count(app, "--micro-batches", layout.micro_batches, 1, "Divide each rank's batch into N");
  app.add_flag("--sequence-parallel", layout.sequence_parallel, "The ranks of tp also divide the sequence");
  add_choice<PipelineSchedule>(app, "--schedule", layout.schedule,
                               {{"1f1b", OneForwardOneBackward}, {"gpipe", GPipe}, {"interleaved", Interleaved}},
                               "Of a pipeline (default: 1f1b)");
  add_count(app, "--stages-per-rank", layout.stages_per_rank, 2, "Under the interleaved schedule (default: 2)");
  add_choice<DType>(app, "--param-dtype", layout.param_dtype, dtypes, "Gather float32 shards in this dtype");
  add_choice<DType>(app, "--reduce-dtype", layout.reduce_dtype, dtypes,
                    "Reduce gradients in this (default: the shards')");
  app.add_flag("--checkpoint-blocks", layout.checkpoint_blocks, "Run each block again in backward");
  app.add_flag("--offload-activations", layout.offload_activations, "Keep what forward saves in host memory");
  app.add_flag("--offload-optimizer", layout.offload_optimizer, "Keep the optimizer's state in host memory");
  CLI::Option* zero = add_choice<int>(app, "--zero", step.zero.stage, {{"1", 1}, {"2", 2}, {"3", 3}},
                                      "What the ranks of fsdp divide (default: 3; in a pipeline, 1)");
  add_count(app, "--ranks", step.zero.ranks, 1, "Ranks of fsdp, for which --batch is each one's")->needs(zero);
  add_count(app, "--gpus-per-node", cluster.gpus_per_node, 1, "Those that share a node (default: 8)");
  add_text(app, "--link", "200GB/s", "What each GPU sends within a node",
           [&](const std::string& text) { cluster.link = detail::link_rate(text); });
  add_text(app, "--network", "400Gb/s", "Each GPU's share of the network",
           [&](const std::string& text) { cluster.network = detail::link_rate(text); });
  app.option_defaults()->group("Options");
}

// What the options mean together.
inline void complete_layout(const CLI::App& app, StepOptions& step, const detail::ClusterDescription& cluster) {
  if (app.count("--zero") > 0 && app.count("--ranks") == 0 && step.parallel.fsdp == 1)
    throw CLI::ValidationError("--zero requires --ranks, or --parallel with fsdp");
  if (app.count("--stages-per-rank") > 0 && step.parallel.schedule != PipelineSchedule::Interleaved)
    throw CLI::ValidationError("--stages-per-rank requires --schedule interleaved");
  step.cluster = cluster.for_device(step.device);
}

}  // namespace metafx::cli
