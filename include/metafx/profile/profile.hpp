#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/analysis/liveness.hpp>
#include <metafx/analysis/messages.hpp>
#include <metafx/device/cuda_memory.hpp>
#include <metafx/ir/annotations.hpp>
#include <metafx/step/step_options.hpp>
#include <metafx/step/step_time.hpp>
#include <metafx/support/count.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx {

/// A count for each direction of a step. The loss belongs to forward.
struct ForwardBackward {
  Count forward{};
  Count backward{};

  [[nodiscard]] constexpr Count total() const { return forward + backward; }

  constexpr ForwardBackward& operator+=(const ForwardBackward& other) {
    forward += other.forward;
    backward += other.backward;
    return *this;
  }

  friend constexpr bool operator==(const ForwardBackward&, const ForwardBackward&) = default;
};

/// What a part of a model costs in one step.
struct Totals {
  /// The elements of the parameters that are read, each once.
  Count parameters{};
  /// Two per multiply-add of matrix products, convolutions and attention, without bias.
  ForwardBackward flops{};
  /// The FLOPs of forward that backward does again for checkpoints. They are not in `flops`.
  Count recompute_flops{};
  /// One per element of pointwise and reduction kernels.
  ForwardBackward elementwise{};
  /// The bytes of each kernel's operands and results.
  ForwardBackward bytes_moved{};
  /// The storages that autograd keeps for backward, each charged to the first node that keeps it.
  Count saved_bytes{};
  /// The modelled time of the kernels, forward and backward, without waits for the host.
  double seconds = 0;
  /// The kernels whose cost is unknown, and so is missing from the figures above.
  std::size_t uncounted_kernels = 0;

  constexpr Totals& operator+=(const Totals& other) {
    parameters += other.parameters;
    flops += other.flops;
    recompute_flops += other.recompute_flops;
    elementwise += other.elementwise;
    bytes_moved += other.bytes_moved;
    saved_bytes += other.saved_bytes;
    seconds += other.seconds;
    uncounted_kernels += other.uncounted_kernels;
    return *this;
  }

  friend constexpr bool operator==(const Totals&, const Totals&) = default;
};

/// One call of the forward graph, with the kernels that it causes in both directions.
struct NodeProfile : Totals {
  /// The node's name in the forward graph.
  std::string name{};
  std::string op{};
  /// The path of the innermost module that made the call.
  std::string module{};
  std::vector<MetaTensor> outputs{};
  /// The file and line of the call, in an eager program.
  std::string source{};
};

/// All calls of one op in the forward graph.
struct OpProfile : Totals {
  std::string op{};
  std::size_t calls = 0;
};

/// A module with all that is inside it.
struct ModuleProfile : Totals {
  /// The root's is empty.
  std::string path{};
  /// The name of its class, where that is known.
  std::string type{};
  /// The positions in `Profile::modules` of its children, in the order in which they first run.
  std::vector<std::size_t> children{};
};

/// What a step would need with cross-entropy for its loss. The members are as in `MemoryProfile`.
struct CrossEntropyMemory {
  Int peak_bytes = 0;
  std::optional<CudaMemory> cuda{};
  std::optional<bool> fits{};
  Int allocated_bytes = 0;
};

/// Tensors that are alive together, and that differ at most in the number of their layer.
struct AliveTensors {
  /// A path, or the module and the kernel that made them. If there are several, `*` stands for each number in it.
  std::string name{};
  /// The first value in each storage.
  MetaTensor tensor{};
  /// How many storages there are.
  std::size_t count = 0;
  /// The size of all their storages together.
  Int bytes = 0;
  MemoryKind kind = MemoryKind::Temporary;
  /// The call that keeps them for backward, if one does.
  std::string saved_by{};
  /// The file and line of the call that made the first, where that is known.
  std::string source{};
};

/// The memory of a step.
struct MemoryProfile {
  /// The distinct storages that autograd keeps for backward, without parameters, buffers and inputs.
  Int saved_bytes = 0;
  /// The most storage alive between two kernels. A kernel's own scratch space comes on top.
  Int peak_bytes = 0;
  /// What the bytes at the peak are for.
  MemoryBreakdown at_peak{};
  /// The kernel at which the peak is reached, by its name in the joint graph.
  std::string peak_node{};
  /// The op of that kernel.
  std::string peak_op{};
  /// The path of that kernel's module.
  std::string peak_module{};
  /// The part of the step in which that kernel runs.
  Phase peak_phase = Phase::Forward;
  /// On a GPU: what the step takes of it or, if it does not fit, would take of a larger one.
  std::optional<CudaMemory> cuda{};
  /// Whether the step fits its device, with `cross_entropy` too. Nothing, if the device's memory is not stated, or if
  /// the model is in evaluation mode and the options do not say that this is meant.
  std::optional<bool> fits{};
  /// The step with cross-entropy, if no loss was chosen and the output could be logits.
  std::optional<CrossEntropyMemory> cross_entropy{};
  /// The most alive at any time, with the kernels' scratch space.
  Int allocated_bytes = 0;
  /// All that is alive at the peak, the largest first.
  std::vector<AliveTensors> tensors{};
};

/// A rank's collectives of one kind, in a whole step.
struct CollectiveTotals {
  Count calls{};
  /// The sum of each call's whole tensor.
  Count bytes{};
  /// Their time on the links, hidden behind kernels or not.
  double seconds = 0;

  constexpr CollectiveTotals& operator+=(const CollectiveTotals& other) {
    calls += other.calls;
    bytes += other.bytes;
    seconds += other.seconds;
    return *this;
  }
};

/// When a rank runs the forward or the backward of a micro-batch, or its update.
struct ScheduledPass {
  Phase phase = Phase::Forward;
  /// The stage of the pipeline, counted from zero.
  Int stage = 0;
  Int micro_batch = 0;
  /// In seconds from the start of the step.
  double start = 0;
  double seconds = 0;
};

/// The ranks at one place of a pipeline, which are alike.
struct RankProfile {
  /// The lowest of the ranks.
  Int first = 0;
  /// How many ranks there are.
  Int count = 1;
  /// The blocks of each of their stages. Without a pipeline there are none.
  std::vector<std::vector<std::string>> blocks{};
  MemoryProfile memory{};
  StepTime time{};
  std::map<CollectiveKind, CollectiveTotals> collectives{};
  /// When they run each pass. Of a long step, it has only some hundred micro-batches.
  std::vector<ScheduledPass> schedule{};
  /// The pinned memory that each needs for what it offloads.
  Int host_bytes = 0;
};

/// The passes of one stage of serving a request.
struct ServingStage {
  std::size_t passes = 0;
  Count flops{};
  double seconds = 0;
  Int peak_bytes = 0;
  /// What the last pass leaves to the next.
  Int kv_cache_bytes = 0;
};

/// A request: one pass over the prompt, and then passes that read and extend its cache.
struct Serving {
  /// The pass over the prompt.
  ServingStage prefill{};
  /// All later passes together.
  ServingStage decode{};
};

/// The simulated job that a step is part of.
struct Job {
  /// The classes of the optimizers that took a step.
  std::vector<std::string> optimizers{};
  /// The whole steps that the job took.
  std::size_t steps = 0;
  /// The calls of models in this step. Its FLOPs and saved bytes are those of them all.
  std::size_t forward_passes = 0;
  /// The calls of backward in this step.
  std::size_t backward_passes = 0;
  /// The most storage alive at any time: in building the model, or in any step or validation.
  Int peak_bytes = 0;
  /// The last request, if the job served one instead of training.
  std::optional<Serving> serving{};
  /// The size of its process group.
  Int ranks = 1;
};

/// The shapes, FLOPs and memory of one step. Print it with `<<`, `print_profile` or `write_json`.
struct Profile : Totals {
  /// What the report calls the model.
  std::string name{};
  /// The step that was profiled.
  StepOptions options{};
  std::vector<NamedTensor> inputs{};
  std::vector<MetaTensor> outputs{};
  /// Parameters that the program never reads. They count in the peak unless they are tied, and nowhere else.
  std::vector<NamedTensor> unread_parameters{};
  /// How many kernels the step has.
  std::size_t kernels = 0;
  MemoryProfile memory{};
  StepTime time{};
  /// A size or a branch of the model depends on data, and the costliest was taken.
  bool upper_bound = false;
  /// The names of the kernels whose cost is unknown.
  std::vector<std::string> uncounted_ops{};

  /// The ops whose results are those that a file records. Their cost is unknown too.
  std::vector<std::string> ops_without_rule{};
  /// What was taken for granted because there is no data, each as a sentence.
  std::vector<std::string> assumptions{};
  /// The root first, and every module before its children.
  std::vector<ModuleProfile> modules{};
  /// The costliest first.
  std::vector<OpProfile> ops{};
  /// In the order in which they run.
  std::vector<NodeProfile> nodes{};
  /// The step trains a model whose dropout and batch norm are all in evaluation mode.
  bool eval_mode = false;
  /// The matrix products of the update, as in Muon. They are not in `flops`.
  Count optimizer_flops{};
  /// It is the program's own code that ran, and no graph of it.
  bool eager = false;
  /// The program asked for `torch.compile`, and ran without it.
  bool compile_ignored = false;
  /// The job that the step is part of, if it comes from a simulation.
  std::optional<Job> job{};
  /// What a rank exchanges in one step. In a pipeline, these and `memory` are those of the rank with the highest peak,
  /// and `time` is that of the busiest.
  std::map<CollectiveKind, CollectiveTotals> collectives{};
  /// One for each distinct rank, under a layout with several ranks or micro-batches. Otherwise it is empty.
  std::vector<RankProfile> ranks{};
  /// Those of the `parameters` that need a gradient.
  Count trainable_parameters{};
};

namespace detail {

inline Int host_bytes_of(const Profile& profile) {
  Int most = 0;
  for (const RankProfile& rank : profile.ranks) most = std::max(most, rank.host_bytes);
  return most;
}

}  // namespace detail
}  // namespace metafx
