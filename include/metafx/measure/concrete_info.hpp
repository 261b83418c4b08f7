#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/analysis/liveness.hpp>
#include <metafx/measure/kernel_cases.hpp>
#include <metafx/measure/memory_observer.hpp>
#include <span>
#include <vector>

namespace metafx {

/// What was measured, or is predicted, of each kernel in one run of a joint graph.
struct Timeline {
  /// The graph whose nodes `times` and `memory` name.
  AnyGraph joint{};
  std::vector<NodeTime> times{};
  /// The bytes in use around each kernel, with what was there before the step.
  std::vector<NodeMemory> memory{};
};

/// What one node of a forward graph took in a real step, in seconds and bytes. The loss belongs to no node.
struct ConcreteNodeInfo {
  /// The seconds of its kernels in forward.
  double fwd_time = 0;
  /// The seconds of its kernels in backward, with what a plan or a checkpoint runs again.
  double bwd_time = 0;
  /// What its forward allocates and leaves alive.
  Int fwd_mem_out = 0;
  /// The most that its forward has alive of what it also frees, with the kernels' scratch space.
  Int fwd_mem_tmp = 0;
  /// What its backward allocates and leaves alive, with the parameters' gradients.
  Int bwd_mem_out = 0;
  /// The most that its backward has alive of what it also frees, with the kernels' scratch space.
  Int bwd_mem_tmp = 0;
};

/// The `ConcreteNodeInfo` of every node of a graph, as `info[node]`.
class ConcreteInfo {
 public:
  ConcreteInfo(const AnyGraph& forward, const Timeline& timeline) : infos_(forward) {
    std::vector<MetaTensor> operands;
    for (const auto& [id, start, seconds] : timeline.times) {
      const AnyNode kernel = timeline.joint.node(id);
      timeline.joint.gather_metadata(kernel.operands(), operands);
      kernel_times_.add(kernel.op(), operands, seconds);
      if (!forward.contains(kernel.origin())) continue;
      ConcreteNodeInfo& info = infos_[forward.node(kernel.origin())];
      if (kernel.phase() == Phase::Forward) {
        info.fwd_time += seconds;
      } else {
        info.bwd_time += seconds;
      }
    }
    add_memory(forward, timeline);
  }

  const ConcreteNodeInfo& operator[](const AnyNode& node) const { return infos_[node]; }

  /// The measured time of each kernel, for `plan_problem`.
  [[nodiscard]] const KernelTimes& kernel_times() const { return kernel_times_; }

 private:
  // What is freed between a node's kernels may be its own or an operand, and only the graph can tell which.
  void add_memory(const AnyGraph& forward, const Timeline& timeline) {
    const AnyGraph& joint = timeline.joint;
    std::vector<AnyNode> nodes;
    for (const AnyNode node : joint.all_nodes()) nodes.push_back(node);
    std::vector<Int> own_freed_after(joint.id_limit());
    for (const Liveness liveness(joint); const detail::Lifetime& life : liveness.lifetimes()) {
      if (life.bytes > 0 && are_one_part(nodes[life.first], nodes[life.last])) {
        own_freed_after[detail::to_index(nodes[life.last].id())] += life.bytes;
      }
    }
    for (std::span readings(timeline.memory); !readings.empty();) {
      const AnyNode first = joint.node(readings.front().node);
      Int alive = 0;
      Int most = 0;
      for (; !readings.empty() && are_one_part(first, joint.node(readings.front().node));
           readings = readings.subspan(1)) {
        const NodeMemory& reading = readings.front();
        most = std::max(most, alive + reading.peak - reading.before);
        alive += reading.after - reading.before - own_freed_after[detail::to_index(reading.node)];
      }
      if (!forward.contains(first.origin()) || first.phase() == Phase::Recompute) continue;
      ConcreteNodeInfo& info = infos_[forward.node(first.origin())];
      if (first.phase() == Phase::Forward) {
        info.fwd_mem_out += alive;
        info.fwd_mem_tmp = std::max(info.fwd_mem_tmp, most - alive);
      } else {
        info.bwd_mem_out += alive;
        info.bwd_mem_tmp = std::max(info.bwd_mem_tmp, most - alive);
      }
    }
  }

  static bool are_one_part(AnyNode a, AnyNode b) {
    return a.is_call() && b.is_call() && a.origin() == b.origin() && a.phase() == b.phase();
  }

  detail::NodeTable<ConcreteNodeInfo> infos_;
  KernelTimes kernel_times_;
};

}  // namespace metafx
