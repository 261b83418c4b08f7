#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/capture/recording.hpp>
#endif

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <map>
#include <metafx/ir/verify.hpp>
#include <metafx/libtorch/capture/model_recorder.hpp>
#include <metafx/libtorch/capture/step_driver.hpp>
#include <metafx/libtorch/capture/trace_recorder.hpp>
#include <metafx/libtorch/run/executable.hpp>
#include <metafx/repeats/unroll.hpp>
#include <metafx/sharding/shard.hpp>
#include <metafx/step/open_questions.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// The results of each node of a forward graph, by id.
using SeenResults = std::vector<std::vector<MetaTensor>>;

// The calls that a step runs: those of a forward graph, or what a layout makes of them.
class StepCalls {
 public:
  StepCalls(const AnyGraph& forward, const StepOptions& options, Int tensor_rank) : forward_(&forward) {
    check_options(options);
    if (changes_calls(options.parallel)) of_rank_ = rank_forward(forward, options.parallel, tensor_rank);
  }

  [[nodiscard]] const AnyGraph& forward() const { return *forward_; }
  [[nodiscard]] const AnyGraph& graph() const { return of_rank_ ? *of_rank_ : *forward_; }
  // The node of the forward graph that one of those is for.
  [[nodiscard]] NodeId origin_of(NodeId node) const {
    return of_rank_ && node != NodeId::None ? of_rank_->node(node).origin() : node;
  }

 private:
  const AnyGraph* forward_;
  std::optional<AnyGraph> of_rank_;
};

// The data-less tensor for each input and attribute of a graph.
class GraphSources {
 public:
  GraphSources(JointRecorder& recorder, const StepCalls& calls) : recorder_(&recorder), calls_(&calls) {}

  at::Tensor operator()(AnyNode node) {
    at::Tensor& tensor = tensors_[{node.is<GetAttr>(), node.is<GetAttr>() ? node.target() : std::string(node.name())}];
    if (tensor.defined()) return tensor;
    c10::Storage& storage = storages_[node.output().storage];
    tensor = recorder_->make_source(node.target(), node.output(), node.role().value_or(Role::Input),
                                    calls_->origin_of(node.id()), storage);
    storage = tensor.storage();
    return tensor;
  }

 private:
  JointRecorder* recorder_;
  const StepCalls* calls_;
  std::map<std::pair<bool, std::string>, at::Tensor> tensors_;
  std::map<StorageId, c10::Storage> storages_;
};

// Tells the recorder which node runs, and notes the node's results if there is a place for them.
inline AnyObserver origin_observer(Attribution& attribution, const StepCalls& calls, SeenResults* seen) {
  AnyObserver observer{.on_before = [&](AnyNode node) { attribution.set_origin(calls.origin_of(node.origin())); }};
  if (seen == nullptr) return observer;
  observer.on_after = [&attribution, &calls, seen](AnyNode node, std::span<const c10::IValue> results) {
    if (attribution.phase() != Phase::Forward || node.origin() == NodeId::None) return;
    std::vector<MetaTensor>& metas = (*seen)[to_index(calls.origin_of(node.origin()))];
    metas.clear();
    for (const c10::IValue& result : results)
      metas.push_back(result.isTensor() ? traced_meta(result.toTensor()) : MetaTensor{});
  };
  return observer;
}

inline RecordedJoint run_graph_step(const StepCalls& calls, const OpTable& table, const StepOptions& options,
                                    OutputGradients* output_gradients, SeenResults* seen) {
  const AnyGraph& forward = calls.graph();
  JointRecorder recorder(table, options);
  StepDriver driver(recorder, options, output_gradients);
  require_metadata(forward);
  const Executable executable(
      forward,
      [&](AnyNode node, std::span<const c10::IValue> operands) {
        return recorder.stand_in({node.op(), std::vector<CallOperand>(operands.begin(), operands.end())},
                                 forward.node(node.origin()).outputs());
      },
      options.device.kind);
  GraphSources sources(recorder, calls);
  Tensors inputs;
  for (const AnyNode node : placeholders(forward)) inputs.push_back(sources(node));
  const auto attributes = [&](AnyNode node) { return sources(forward.node(node.origin())); };
  Tensors outputs = executable.run(inputs, at::kCPU, attributes, origin_observer(recorder.attribution(), calls, seen));
  std::erase_if(outputs, [](const at::Tensor& output) { return !output.defined(); });
  return {driver.finish(std::move(outputs), calls.forward(), forward.annotations().idle_state),
          recorder.take_constants()};
}

// Autocast and a GPU's kernels give calls other dtypes and strides than the graph has. Storage ids stay.
inline void adopt_results(AnyGraph& forward, SeenResults seen) {
  forward.set_metadata([&](AnyNode node) -> MetaTensors {
    std::vector<MetaTensor>& results = seen[to_index(node.id())];
    if (!node.is_call() || !std::ranges::equal(results, node.outputs(), {}, &MetaTensor::sizes, &MetaTensor::sizes)) {
      results.assign(node.outputs().begin(), node.outputs().end());
    }
    for (std::size_t i = 0; i < results.size(); ++i) results[i].storage = node.output(i).storage;
    return results;
  });
}

// LibTorch raises the error for a pointer into a tensor without data, and knows nothing of where that came from.
inline Flattened with_origins(SessionListener& recorder, c10::function_ref<Flattened()> forward) {
  try {
    return forward();
  } catch (const c10::Error& error) {
    const std::string_view message = error.what_without_backtrace();
    if (message.find(no_data_in_storage) == std::string_view::npos) throw;
    const std::string_view number = after_last(message, no_data_in_storage);
    std::uint32_t storage = 0;
    std::from_chars(std::to_address(number.begin()), std::to_address(number.end()), storage);
    fail<DataError>(
        "a tensor without data was read or written through a pointer: in a trace, only constants of up to 64 KiB have "
        "any",
        recorder.origin_of(static_cast<StorageId>(storage)));
  }
}

inline AnyStep run_model_step(const OpTable& table, const StepOptions& options, const Inventory& inventory,
                              c10::function_ref<Flattened(InputMaker&)> forward, bool follows_examples) {
  Leftovers leftovers(Leftovers::Reach::State, inventory);
  const auto settle = c10::make_scope_exit([&] { leftovers.settle(); });
  ModelRecorder recorder(table, options, inventory, leftovers);
  if (follows_examples) recorder.follow_examples();
  StepDriver driver(recorder, options);
  Flattened results = with_origins(recorder, [&] { return forward(recorder); });
  AnyGraph calls = recorder.finish_forward(results);
  AnyGraph kernels = driver.finish(std::move(results.tensors), calls, calls.annotations().idle_state);
  return {std::move(calls), std::move(kernels), options};
}

// LibTorch runs only three of a run of equal blocks, unless the step treats those differently.
inline AnyGraph kernels_of(const AnyGraph& forward, const std::optional<Repeats>& repeats, const OpTable& table,
                           const StepOptions& options, SeenResults* seen = nullptr) {
  check_options(options);
  if (repeats) {
    const AnyGraph& shortened = repeats->shortened();
    const StepOptions plain = without_optimizer(options);
    SeenResults seen_once(shortened.id_limit());
    const AnyGraph joint =
        run_graph_step({shortened, plain, 0}, table, plain, nullptr, seen != nullptr ? &seen_once : nullptr).graph;
    if (std::optional<AnyGraph> whole = Unroller::unroll(joint, *repeats)) {
      if (seen != nullptr) {
        for (const AnyNode node : forward.all_nodes())
          (*seen)[to_index(node.id())] = seen_once[to_index(repeats->stand_in(node.id()))];
      }
      add_optimizer(*whole, options);
      return *std::move(whole);
    }
  }
  return run_graph_step({forward, options, 0}, table, options, nullptr, seen).graph;
}

inline AnyGraph record_case(AnyGraph& forward, const OpTable& table, const StepOptions& options) {
  const bool results_differ = options.autocast || options.device.kind != Device::CPU || options.parallel.param_dtype;
  SeenResults seen(results_differ ? forward.id_limit() : 0);
  const std::optional<Repeats> repeats = Repeats::of(forward);
  AnyGraph joint = kernels_of(forward, repeats, table, options, results_differ ? &seen : nullptr);
  if (could_take_cross_entropy(forward, options))
    joint.set_with_cross_entropy(kernels_of(forward, repeats, table, with_loss(options, Loss::CrossEntropy)));
  if (results_differ) adopt_results(forward, std::move(seen));
  return joint;
}

// Earlier steps may have taken the other case, and left gradients and state for its parameters.
inline void add_state_of(const AnyGraph& earlier, AnyGraph& joint) {
  std::set<std::string> present;
  for (const AnyNode source : placeholders(joint)) present.insert(source.target());
  for (const AnyNode source : placeholders(earlier)) {
    const bool is_left_behind = source.role() == Role::OptimizerState || source.role() == Role::Gradient;
    if (is_left_behind && !present.contains(source.target()))
      joint.placeholder(source.target(), empty_like(source.output()), *source.role());
  }
  if (joint.with_cross_entropy() == nullptr) return;
  AnyGraph variant = *joint.with_cross_entropy();
  add_state_of(earlier, variant);
  joint.set_with_cross_entropy(std::move(variant));
}

METAFX_INLINE AnyStep record_model_step(const OpTable& table, const StepOptions& options, const Inventory& inventory,
                                        c10::function_ref<Flattened(InputMaker&)> forward) {
  if (changes_calls(options.parallel)) {
    const StepOptions alone{.inference = options.inference, .loss = Loss::Sum};
    return record_graph_step(record_model_step(table, alone, inventory, forward).forward, table, options);
  }
  const auto record = [&](bool follows_examples) {
    AnyStep step = run_model_step(table, options, inventory, forward, follows_examples);
    if (could_take_cross_entropy(step.forward, options)) {
      step.joint.set_with_cross_entropy(
          run_model_step(table, with_loss(options, Loss::CrossEntropy), inventory, forward, follows_examples).joint);
    }
    return step;
  };
  // Figures that hold for any inputs of these sizes are the better ones.
  try {
    return record(false);
  } catch (const DataError&) {
    return record(true);
  }
}

METAFX_INLINE AnyStep record_graph_step(AnyGraph forward, const OpTable& table, const StepOptions& options) {
  verify_ops(forward, table);
  AnyGraph joint = record_case(forward, table, options);
  std::vector<AnyGraph> others;
  for (AnyGraph& other : forward.other_cases())
    add_state_of(others.emplace_back(record_case(other, table, options)), joint);
  for (AnyGraph& each : others) add_state_of(std::as_const(joint), each);
  joint.other_cases() = std::move(others);
  return {std::move(forward), std::move(joint), options};
}

METAFX_INLINE AnyGraph record_kernels(const AnyGraph& forward, const OpTable& table, const StepOptions& options) {
  return kernels_of(forward, Repeats::of(forward), table, options);
}

METAFX_INLINE RecordedJoint record_joint(const AnyGraph& forward, const OpTable& table, const StepOptions& options,
                                         OutputGradients* output_gradients, Int tensor_rank) {
  return run_graph_step({forward, options, tensor_rank}, table, options, output_gradients, nullptr);
}

METAFX_INLINE Capture record_forward(const OpTable& table, const TraceOptions& options, const Inventory& inventory,
                                     std::span<const MetaArg> inputs,
                                     c10::function_ref<Flattened(const Tensors&)> forward) {
  Capture capture;
  bool has_filled_cache = false;
  const auto trace = [&] {
    capture = {};
    Leftovers leftovers(Leftovers::Reach::State, inventory);
    const auto settle = c10::make_scope_exit([&] { has_filled_cache = leftovers.settle(capture.attributes); });
    TraceRecorder recorder(table, options, inventory, leftovers);
    Tensors tensors;
    for (const MetaArg& input : inputs) tensors.push_back(recorder.make_input(input));
    Flattened results = with_origins(recorder.listener(), [&] { return forward(tensors); });
    capture = {recorder.finish(results), recorder.attributes()};
  };
  trace();
  // Every later trace finds the cache full, and must make the same calls as this one.
  if (has_filled_cache) trace();
  return capture;
}

}  // namespace metafx::detail
