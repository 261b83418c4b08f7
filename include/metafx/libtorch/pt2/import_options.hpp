#pragma once

// What LibTorch adds to the import of a program.

#include <ATen/core/dispatch/Dispatcher.h>

#include <metafx/io/pt2/import_options.hpp>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/profile/summarize.hpp>
#include <string>
#include <vector>

// The headers of functorch include it, and LibTorch does not ship it.
#if __has_include(<nlohmann/json.hpp>)
#include <metafx/libtorch/pt2/lower_transforms.hpp>
#endif

namespace metafx::detail::pt2 {

// The graph itself is to hold the case that needs the most memory, as that is the one to plan for.
inline Figures step_figures(const AnyGraph& forward, const OpTable& table) {
  const auto profile = [&](const StepOptions& options) {
    return summarize({forward, record_kernels(forward, table, options), options});
  };
  const Profile inference = profile({.inference = true});
  Profile training = inference;
  try {
    training = profile({});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a program without a derivative can still infer
  }
  return {training.memory.peak_bytes,    training.memory.saved_bytes,  inference.memory.peak_bytes,
          training.flops.forward,        training.flops.backward,      training.bytes_moved.forward,
          training.bytes_moved.backward, training.elementwise.forward, training.elementwise.backward};
}

inline std::vector<std::string> argument_names(const Opaque& call) {
  const auto found = c10::Dispatcher::singleton().findSchema(qualified_name(call.name, call.overload));
  std::vector<std::string> names;
  if (!found) return names;
  for (const c10::Argument& argument : found->schema().arguments()) names.push_back(argument.name());
  return names;
}

inline ImportOptions with_libtorch(const OpTable& table, bool is_to_run) {
  ImportOptions options{.table = &table,
                        .fallback = DatalessRule(table),
                        .is_to_run = is_to_run,
                        .weigh = [&table](const AnyGraph& graph) { return step_figures(graph, table); },
                        .argument_names = &argument_names};
#if __has_include(<nlohmann/json.hpp>)
  options.lower_transforms = [&table](AnyGraph& graph) { lower_transforms(graph, table); };
#endif
  return options;
}

}  // namespace metafx::detail::pt2
