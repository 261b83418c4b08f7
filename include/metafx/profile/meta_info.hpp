#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/ir/node_table.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/sharding/placement.hpp>
#include <metafx/step/step.hpp>
#include <vector>

namespace metafx {

/// One result of a node, with the fields of ColossalAI's `TensorMetadata`.
struct TensorMetadata {
  Dims shape{};
  DType dtype = DType::Undefined;
  bool requires_grad = false;
  Dims stride{};
  Int numel = 0;
  /// False for a result that is absent or a plain number.
  bool is_tensor = false;

  friend constexpr bool operator==(const TensorMetadata&, const TensorMetadata&) = default;
};

/// What a node returns.
enum class ResultType : std::uint8_t { None, Tensor, Tuple };

/// What one node of a forward graph gives and costs in a training step. Memory is in bytes. Parameters, buffers and
/// constants count in none of it, and each storage is charged once.
struct NodeInfo {
  ResultType type = ResultType::None;
  /// One per result.
  std::vector<TensorMetadata> tensor_meta{};

  /// The FLOPs of its forward: two per multiply-add, where ColossalAI counts one. `macs()` gives ColossalAI's figure.
  Count fwd_flop{};
  /// The FLOPs of its backward, counted in the same way.
  Count bwd_flop{};
  /// The node's kernels whose cost is unknown, and so is missing from the FLOPs.
  std::size_t uncounted_kernels = 0;

  /// What the node is the first to keep of its inputs for backward. The output node keeps what it returns.
  Int fwd_mem_in = 0;
  /// What it keeps that no other node does.
  Int fwd_mem_tmp = 0;
  /// What later nodes keep of the storages that it made. A view or an in-place op makes none.
  Int fwd_mem_out = 0;
  /// The most that its backward has alive of what it also frees.
  Int bwd_mem_tmp = 0;
  /// What its backward hands on, without the parameters' gradients.
  Int bwd_mem_out = 0;

  /// One per result. Under a layout with `tp`, the figures above are those of one rank.
  std::vector<ShardingSpec> sharding_spec{};

  /// Its share of what is kept. The sum over a graph is its saved bytes, plus the inputs and outputs that are kept.
  [[nodiscard]] constexpr Int node_size() const { return fwd_mem_tmp + fwd_mem_out; }
  /// The multiply-adds of forward and of backward.
  [[nodiscard]] constexpr ForwardBackward macs() const { return {fwd_flop / 2, bwd_flop / 2}; }
};

/// The `NodeInfo` of every node of a graph, as `info[node]`. Reading it after an edit of the graph is an error.
using MetaInfo = detail::NodeTable<NodeInfo>;

namespace detail {

// What each node of the step's forward graph gives and costs.
MetaInfo meta_info(StepView step);

}  // namespace detail

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/profile/meta_info.ipp>
#endif
