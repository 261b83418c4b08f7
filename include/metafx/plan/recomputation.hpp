#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <string>
#include <variant>
#include <vector>

namespace metafx {

/// The calls of a forward graph from `first` to `last`, counted from zero in the order in which they run.
struct CallRange {
  std::size_t first = 0;
  std::size_t last = 0;

  friend constexpr bool operator==(const CallRange&, const CallRange&) = default;
};

/// Checkpoint regions on the forward graph, which may nest. With none, the step runs as autograd runs it.
struct Checkpoints {
  std::vector<CallRange> regions{};

  friend bool operator==(const Checkpoints&, const Checkpoints&) = default;
};

/// Result `index` of a kernel of forward: the one of number `occurrence` among those named `op` that call `call` runs.
struct KernelResult {
  std::size_t call = 0;
  std::string op{};
  std::size_t occurrence = 0;
  std::uint32_t index = 0;

  friend auto operator<=>(const KernelResult&, const KernelResult&) = default;
};

/// Results that are not kept for backward. Each is made again just before it is first needed, and every tensor is
/// freed after its last use.
struct DroppedResults {
  std::vector<KernelResult> results{};

  friend bool operator==(const DroppedResults&, const DroppedResults&) = default;
};

/// What a planner decides.
using Recomputation = std::variant<Checkpoints, DroppedResults>;

namespace detail {

inline std::vector<NodeId> calls_of(const AnyGraph& graph) {
  std::vector<NodeId> calls;
  for (const AnyNode node : graph.nodes()) {
    if (node.is_call()) calls.push_back(node.id());
  }
  return calls;
}

// As `to` does when it has nothing to convert. Autograd then sees one tensor where the graph has two values.
inline bool hands_on_its_operand(const AnyGraph& forward, AnyNode call) {
  if (call.op().work() == Work::None || call.operands().empty() || call.outputs().size() != 1) return false;
  const MetaTensor operand = forward.metadata(call.operands()[0]);
  const bool writes = call.op().is_typed() && call.op().effects().writes != 0;
  return !writes && operand.requires_grad && operand == call.output();
}

// The number of each call, by node id.
inline std::vector<std::size_t> call_numbers(const AnyGraph& graph) {
  std::vector<std::size_t> numbers(graph.id_limit());
  std::size_t next = 0;
  for (const NodeId call : calls_of(graph)) numbers[to_index(call)] = next++;
  return numbers;
}

}  // namespace detail
}  // namespace metafx
