#pragma once

#include <algorithm>
#include <metafx/analysis/liveness.hpp>
#include <metafx/device/kernel_constants.hpp>
#include <vector>

namespace metafx::detail {

// When a step has freed its tensors, glibc gives the top of its heap back to the system, and the next step faults those
// pages in again. Returns the bytes by which each node takes the heap beyond its earlier size in the step.
inline NodeTable<Int> heap_growth(const AnyGraph& joint) {
  const Liveness liveness(joint);
  std::vector<Int> changes(joint.size() + 1);
  for (const Lifetime& life : liveness.lifetimes()) {
    const bool is_made_in_step = life.bytes > 0 && joint.node(life.value.node).is_call();
    if (!is_made_in_step || life.bytes >= least_mapped_bytes) continue;
    changes[life.first] += life.bytes;
    changes[life.last + 1] -= life.bytes;
  }
  NodeTable<Int> growth(joint);
  Int size = 0;
  Int largest = 0;
  for (auto change = changes.begin(); const AnyNode node : joint.all_nodes()) {
    size += *change++;
    growth[node] = std::max<Int>(size - largest, 0);
    largest += growth[node];
  }
  return growth;
}

// What is alive at the top keeps the rest of the heap. By their counts of page faults, steps of five image models gave
// back about this much.
inline constexpr double returned_share_of_heap = 1.0 / 3;

}  // namespace metafx::detail
