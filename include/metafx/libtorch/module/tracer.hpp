#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/libtorch/capture/trace_recorder.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/libtorch/module/traced_root.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/trace/dynamic_sizes.hpp>
#include <metafx/trace/raise.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

template <TracePolicy Policy>
Capture capture_forward(const TracedRoot& root, MetaTensors inputs, const OpTable& table, const Policy& policy,
                        const TraceOptions& options) {
  require<Error>(root.takes_any_count || inputs.size() == root.inputs.size(), root.name, " takes ", root.inputs.size(),
                 " inputs, but was given ", inputs.size());
  Capture capture;
  {
    TraceRecorder recorder(table, options, root.inventory());
    Tensors tensors;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      tensors.push_back(recorder.make_input({root.input_name(i), inputs[i]}));
    Flattened results = root.call(tensors);
    capture = {recorder.forward().finish(results), recorder.forward().attributes()};
  }
  capture.graph = Raiser::raise(capture.graph, policy);
  if (capture.graph.annotations().modules.empty()) capture.graph.annotations().modules.push_back({"", root.name});
  if (options.bias_addition_split) split_bias(capture.graph);
  if (!capture.graph.has_metadata()) propagate_shapes(capture.graph, DatalessRule(table));
  return capture;
}

// Nothing, while the sizes of some input are not known.
inline std::optional<Capture> first_capture(const TracedRoot& root, const GraphSource& source) {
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

}  // namespace detail

/// Captures LibTorch models. `Policy` says which modules are leaves.
template <TracePolicy Policy = DefaultPolicy, class Ops = DefaultOps>
class Tracer {
 public:
  explicit Tracer(TraceOptions options = {}, Policy policy = {}) : options_(options), policy_(std::move(policy)) {}

  /// The bare graph of `root(args...)`, with arguments as for `symbolic_trace`.
  template <Model M, class... Args>
  Graph<Ops> trace(M&& root, Args&&... args) {
    const detail::TracedRoot traced = detail::traced_root(std::forward<M>(root), std::forward<Args>(args)...);
    std::optional<detail::Capture> capture = detail::first_capture(traced, source_of(traced));
    require<Error>(capture.has_value(),
                   "a bare graph needs the sizes of all inputs: pass meta args, or use symbolic_trace");
    tensors_ = std::move(capture->attributes);
    return Graph<Ops>(std::move(capture->graph));
  }

  /// The tensors that the last graph from `trace` reads, its constants among them.
  [[nodiscard]] const NamedTensors& tensors() const { return tensors_; }

  /// What `symbolic_trace` gives, under this policy.
  template <Model M, class... Args>
  [[nodiscard]] GraphModule<Ops> symbolic_trace(M&& root, Args&&... args) const {
    const detail::TracedRoot traced = detail::traced_root(std::forward<M>(root), std::forward<Args>(args)...);
    const detail::GraphSource source = source_of(traced);
    GraphModule<Ops> module(traced.name, source, detail::first_capture(traced, source), traced.module.get());
    if (traced.module == nullptr) {
      for (const auto& [path, tensor, role] : traced.inventory().state)
        detail::register_by_path(module, path, tensor, role);
    }
    return module;
  }

 private:
  [[nodiscard]] detail::GraphSource source_of(const detail::TracedRoot& root) const {
    const auto capture = [root, options = options_, policy = policy_](MetaTensors inputs) {
      return detail::capture_forward(root, inputs, OpTable::of<Ops>(), policy, options);
    };
    const auto input_shapes = [declared = root.inputs](const AnyGraph& first) {
      std::vector<MetaArg> inputs;
      for (const MetaTensor& input : detail::input_metadata(first)) {
        inputs.push_back({{}, input, inputs.size() < declared.size() ? declared[inputs.size()].dynamic_dims : Dims{}});
      }
      return detail::dynamic_shapes(inputs);
    };
    return {capture, input_shapes, root.modes, root.train, root.is_copy};
  }

  TraceOptions options_;
  Policy policy_;
  NamedTensors tensors_;
};

/// Traces `root(args...)` into a module that shares the root's parameters, and keeps the root to trace it again. Each
/// `MetaArg`, `MetaTensor` or tensor among `args` becomes an input, and the rest are baked in. Without the inputs'
/// sizes, the root is traced when the module first gets inputs.
template <class Ops = DefaultOps, Model M, class... Args>
GraphModule<Ops> symbolic_trace(M&& root, TraceOptions options, Args&&... args) {
  return Tracer<DefaultPolicy, Ops>(options).symbolic_trace(std::forward<M>(root), std::forward<Args>(args)...);
}

/// The same with the default options.
template <class Ops = DefaultOps, Model M, class... Args>
  requires detail::NoneIs<TraceOptions, Args...>
GraphModule<Ops> symbolic_trace(M&& root, Args&&... args) {
  return symbolic_trace<Ops>(std::forward<M>(root), TraceOptions{}, std::forward<Args>(args)...);
}

}  // namespace metafx
