#pragma once

#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/libtorch/module/module_state.hpp>
#include <metafx/libtorch/module/traced_root.hpp>
#include <metafx/trace/policy.hpp>
#include <optional>
#include <utility>

namespace metafx {

namespace detail {

// Traces `root` whenever it is asked for a graph.
GraphSource tracing_source(const TracedRoot& root, const OpTable& table, const AnyTracePolicy& policy,
                           const TraceOptions& options);

// Nothing, while the sizes of some input are not known.
std::optional<Capture> first_capture(const TracedRoot& root, const GraphSource& source);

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
    return detail::tracing_source(root, OpTable::of<Ops>(), policy_, options_);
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

#ifndef METAFX_COMPILED
#include <metafx/libtorch/module/tracer.ipp>
#endif
