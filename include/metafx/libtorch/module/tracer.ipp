#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/module/tracer.hpp>
#endif

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/analysis/shapes.hpp>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/libtorch/module/traced_root.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/trace/dynamic_sizes.hpp>
#include <metafx/trace/raise.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

inline Capture capture_forward(const TracedRoot& root, MetaTensors inputs, const OpTable& table,
                               const AnyTracePolicy& policy, const TraceOptions& options) {
  require<Error>(root.takes_any_count || inputs.size() == root.inputs.size(), root.name, " takes ", root.inputs.size(),
                 " inputs, but was given ", inputs.size());
  std::vector<MetaArg> named;
  named.reserve(inputs.size());
  for (const MetaTensor& input : inputs) named.push_back({root.input_name(named.size()), input});
  Capture capture = record_forward(table, options, root.inventory(), named, root.call);
  capture.graph = Raiser::raise(capture.graph, policy);
  if (capture.graph.annotations().modules.empty()) capture.graph.annotations().modules.push_back({"", root.name});
  if (options.bias_addition_split) split_bias(capture.graph);
  if (!capture.graph.has_metadata()) propagate_shapes(capture.graph, DatalessRule(table));
  return capture;
}

METAFX_INLINE GraphSource tracing_source(const TracedRoot& root, const OpTable& table, const AnyTracePolicy& policy,
                                         const TraceOptions& options) {
  const auto capture = [root, &table, options, policy](MetaTensors inputs) {
    return capture_forward(root, inputs, table, policy, options);
  };
  const auto input_shapes = [declared = root.inputs](const AnyGraph& first) {
    std::vector<MetaArg> inputs;
    for (const MetaTensor& input : input_metadata(first)) {
      inputs.push_back({{}, input, inputs.size() < declared.size() ? declared[inputs.size()].dynamic_dims : Dims{}});
    }
    return dynamic_shapes(inputs);
  };
  return {capture,
          input_shapes,
          root.modes,
          root.set_modes,
          root.train,
          root.is_copy,
          !root.modes && !root.inventory().is_script};
}

METAFX_INLINE std::optional<Capture> first_capture(const TracedRoot& root, const GraphSource& source) {
  std::vector<MetaTensor> inputs(root.inputs.size());
  std::ranges::transform(root.inputs, inputs.begin(), &MetaArg::tensor);
  if (root.takes_any_count || !std::ranges::all_of(inputs, &MetaTensor::defined)) return std::nullopt;
  Capture first = source.capture(inputs);
  const auto is_repeated = [&](const Capture& other) {
    return fingerprint(other.graph) == fingerprint(first.graph) &&
           std::ranges::all_of(other.attributes, [&](const auto& entry) {
             return first.attributes.contains(entry.first) &&
                    have_same_values(first.attributes.at(entry.first), entry.second);
           });
  };
  bool is_generic = true;
  check_dynamic_sizes(first.graph, root.inputs, [&](MetaTensors resized) {
    Capture other = source.capture(resized);
    is_generic = is_generic && is_repeated(other);
    return std::move(other.graph);
  });
  if (is_generic) first.graph.annotations().input_shapes = dynamic_shapes(root.inputs);
  return first;
}

}  // namespace metafx::detail
