#pragma once

#include <cstddef>
#include <metafx/device/kernels/kernel_model.hpp>
#include <metafx/ir/any_graph.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

// The scratch space of one kernel of a graph.
struct KernelScratch {
  NodeId kernel;
  // In the graph's order of nodes.
  std::size_t position;
  std::vector<Int> blocks;

  [[nodiscard]] Int bytes() const {
    Int sum = 0;
    for (const Int block : blocks) sum = checked_add(sum, block);
    return sum;
  }
};

// That of the kernels that take any, in their order.
inline std::vector<KernelScratch> scratch_space(const AnyGraph& joint, const AnyDevice& device) {
  std::vector<KernelScratch> found;
  std::vector<MetaTensor> operands;
  std::size_t position = 0;
  for (const AnyNode node : joint.all_nodes()) {
    if (may_take_scratch(node.op(), device.kind)) {
      joint.gather_metadata(node.op_operands(), operands);
      std::vector<Int> blocks = scratch_blocks(node.op(), operands, node.outputs(), device);
      if (!blocks.empty()) found.push_back({node.id(), position, std::move(blocks)});
    }
    ++position;
  }
  return found;
}

}  // namespace metafx::detail
