#pragma once

#include <algorithm>
#include <metafx/ir/node_kind.hpp>
#include <metafx/ir/value.hpp>
#include <metafx/meta/meta_tensor.hpp>
#include <string>
#include <vector>

namespace metafx {

/// A tensor under its path or name.
struct NamedTensor {
  std::string name;
  MetaTensor tensor;
};

/// A module of a traced model.
struct ModuleInfo {
  /// Such as `"layer1.0.conv1"`. The root's is empty.
  std::string path;
  /// The name of its class, such as `"Conv2d"`.
  std::string type;
  /// The class is one of `torch::nn`.
  bool is_builtin = false;
  /// It has parameters or buffers of its own, besides those of its children.
  bool has_state = false;
  /// It only runs its children, in order.
  bool is_sequential = false;
};

namespace detail {

// The traced program let go of the storage of `value` only after the node `until`.
struct Hold {
  Value value;
  NodeId until = NodeId::None;
};

// Autograd keeps the storage of `value` for the backward of `by`, a node of the forward graph.
struct Save {
  Value value;
  NodeId by = NodeId::None;
};

// What an eager program used the storage of `value` for. A placeholder's is there only after the kernel `from` and
// up to the kernel `until`, where those are given.
struct Stay {
  Value value;
  Role role = Role::Input;
  NodeId from = NodeId::None;
  NodeId until = NodeId::None;
};

// The kernel `node` runs with the random numbers that the kernel `of` drew.
struct Redraw {
  NodeId node = NodeId::None;
  NodeId of = NodeId::None;
};

// The kernel is issued to another stream than the default one, which is 0.
struct SideKernel {
  NodeId node = NodeId::None;
  int stream = 0;
};

// The step leaves `value` as the gradient of the placeholder `of`.
struct Gradient {
  Value value;
  NodeId of = NodeId::None;
  // Of a sparse gradient, whose `value` has only some rows. The optimizer's kernels are written from it, so it is not
  // saved.
  Value indices{};
};

// Where a tensor lies in a nested result: the key or position at each depth.
using ResultPath = std::vector<std::string>;

// A parameter or buffer that the program never reads, and that takes memory all the same.
struct IdleTensor {
  std::string name;
  MetaTensor tensor;
  Role role = Role::Parameter;
};

// What is known of a traced program beyond the flow of its values.
struct Annotations {
  std::vector<Hold> holds{};
  std::vector<Save> saves{};
  std::vector<Stay> stays{};
  // In a joint graph: the gradients, and what forward returned.
  std::vector<Gradient> gradients{};
  std::vector<Value> model_outputs{};
  // In a joint graph that a plan has rewritten.
  std::vector<Redraw> redraws{};
  // In an eager program: the kernels that the host waits for, and whether each kernel of the update is on all tensors.
  std::vector<NodeId> waits{};
  bool is_update_batched = false;
  // In an eager program, and in the graph of a rank.
  std::vector<SideKernel> side_kernels{};

  // The sizes for which the graph holds, by placeholder; none if it holds for any. A negative size may be anything,
  // and equal ones are tied.
  std::vector<Dims> input_shapes{};
  // A rewrite has read sizes, so its edits cannot be carried over to others.
  bool has_sized_edits = false;
  // Why the graph's gradients would not be the model's, if they would not. It then runs only without them.
  std::vector<std::string> lost_gradients{};
  // Opaque ops whose calls have the results that a file records. A step takes these on trust.
  std::vector<std::string> ops_without_rule{};
  // A size or a branch depends on data, and the graph has the costliest.
  bool upper_bound = false;
  // The graph is the log of an eager program, and is not to be run. Sizes that depend on data are the true ones, unless
  // `upper_bound` is set.
  bool is_eager = false;
  // The program asked for `torch.compile`, and ran without it.
  bool compile_ignored = false;
  // What was taken for granted because there is no data, each as a sentence.
  std::vector<std::string> assumptions{};
  // By result; none if the results are a flat list.
  std::vector<ResultPath> result_paths{};
  // Parameters of the model that the program never reads.
  std::vector<NamedTensor> unread_parameters{};
  // One for each storage that only unread parameters and buffers are in.
  std::vector<IdleTensor> idle_state{};
  // Each before its children.
  std::vector<ModuleInfo> modules{};
};

inline void add_once(std::vector<std::string>& texts, std::string text) {
  if (std::ranges::find(texts, text) == texts.end()) texts.push_back(std::move(text));
}

}  // namespace detail

}  // namespace metafx
