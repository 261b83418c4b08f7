#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/analysis/liveness.hpp>
#include <metafx/device/cuda_choice.hpp>
#include <metafx/device/kernels/kernel_call.hpp>
#include <metafx/step/scratch_space.hpp>
#include <metafx/step/streams.hpp>
#include <vector>

namespace metafx::detail {

// One block of memory. It is there from the node at `first` to that at `last`.
struct Allocation {
  enum class Purpose : std::uint8_t {
    Tensor,
    // A tensor that is there in every step but the first, which makes it at `first`.
    Resident,
    ScratchSpace,
    // A library's. It stays.
    Workspace,
  };

  Int bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
  Purpose purpose = Purpose::Tensor;
  MemoryKind kind = MemoryKind::Temporary;
  int stream = 0;
  StorageId storage = StorageId::New;
  // Of a tensor: the first value in its storage.
  const AnyGraph* graph = nullptr;
  Value value{};

  [[nodiscard]] bool is_tensor() const { return purpose == Purpose::Tensor || purpose == Purpose::Resident; }
  [[nodiscard]] bool is_freed() const { return purpose == Purpose::Tensor || purpose == Purpose::ScratchSpace; }
};

// All the memory of a step on one device.
struct MemoryUse {
  // In the order in which they run, and as often.
  std::vector<AnyNode> nodes{};
  std::vector<Allocation> allocations{};

  // The positions at which a tensor counts.
  [[nodiscard]] static std::size_t first_of(const Allocation& tensor) { return tensor.is_freed() ? tensor.first : 0; }
  [[nodiscard]] std::size_t last_of(const Allocation& tensor) const {
    return tensor.is_freed() ? tensor.last : nodes.size() - 1;
  }

  // The bytes of the tensors at each position.
  [[nodiscard]] std::vector<Int> live_bytes() const {
    std::vector<Int> live(nodes.size() + 1);
    for (const Allocation& block : allocations) {
      if (!block.is_tensor()) continue;
      live[first_of(block)] = checked_add(live[first_of(block)], block.bytes);
      live[last_of(block) + 1] = checked_sub(live[last_of(block) + 1], block.bytes);
    }
    live.pop_back();
    for (std::size_t position = 1; position < live.size(); ++position)
      live[position] = checked_add(live[position], live[position - 1]);
    return live;
  }

  // With the kernels' scratch space.
  [[nodiscard]] std::vector<Int> with_scratch(std::vector<Int> live) const {
    for (const Allocation& block : allocations) {
      if (block.purpose == Allocation::Purpose::ScratchSpace)
        live[block.first] = checked_add(live[block.first], block.bytes);
    }
    return live;
  }

  [[nodiscard]] MemoryBreakdown breakdown(std::size_t position) const {
    MemoryBreakdown alive;
    for (const Allocation& block : allocations) {
      if (block.is_tensor() && first_of(block) <= position && position <= last_of(block))
        alive[block.kind] += block.bytes;
    }
    return alive;
  }
};

// Each thread gets a workspace at its first matrix product.
inline void add_workspaces(MemoryUse& use, const AnyDevice& device) {
  bool in_forward = false;
  bool in_backward = false;
  for (std::size_t position = 0; position < use.nodes.size(); ++position) {
    const AnyNode node = use.nodes[position];
    bool& has_one = node.phase() == Phase::Forward || node.phase() == Phase::Loss ? in_forward : in_backward;
    if (has_one || !runs_in_cublas(node.op())) continue;
    has_one = true;
    use.allocations.push_back(
        {cublas_workspace_bytes(device.compute_capability), position, position, Allocation::Purpose::Workspace});
  }
}

// That of a joint graph that runs once.
inline MemoryUse memory_use(const AnyGraph& joint, const Liveness& liveness, const AnyDevice& device) {
  using enum Allocation::Purpose;
  MemoryUse use;
  NodeTable<std::size_t> positions(joint);
  for (const AnyNode node : joint.all_nodes()) {
    positions[node] = use.nodes.size();
    use.nodes.push_back(node);
  }
  const NodeTable<int> streams = streams_of(joint);
  for (const Lifetime& life : liveness.lifetimes()) {
    if (life.bytes == 0) continue;
    const AnyNode maker = joint.node(life.value.node);
    Allocation& block =
        use.allocations.emplace_back(Allocation{life.bytes, life.first, life.last, Tensor, life.kind, streams[maker],
                                                maker.output(life.value.index).storage, &joint, life.value});
    const bool comes_or_goes = life.first > 0 || life.last + 1 < joint.size();
    if (!maker.role() || comes_or_goes) continue;
    // The model is there first. An optimizer makes its state, and backward the gradients to add to, when it needs them.
    const bool is_made_late = maker.role() == Role::OptimizerState || maker.role() == Role::Gradient;
    block.purpose = Resident;
    if (is_made_late && !maker.uses().empty()) block.first = positions[joint.node(maker.uses().front().user)];
  }
  if (device.kind == Device::CUDA) add_workspaces(use, device);
  for (const KernelScratch& of : scratch_space(joint, device)) {
    for (const Int bytes : of.blocks)
      use.allocations.push_back({bytes, of.position, of.position, ScratchSpace, {}, streams[joint.node(of.kernel)]});
  }
  return use;
}

inline MemoryUse memory_use(const AnyGraph& joint, const AnyDevice& device) {
  return memory_use(joint, Liveness(joint), device);
}

}  // namespace metafx::detail
