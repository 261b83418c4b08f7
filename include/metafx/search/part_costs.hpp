#pragma once

// What each part of a model's chain costs one rank in one pass. A layout of any depth is bounded from these.

#include <algorithm>
#include <cstddef>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/parallel/joint_writer.hpp>
#include <metafx/parallel/stage_assignment.hpp>
#include <metafx/repeats/repeats.hpp>
#include <metafx/step/schedule.hpp>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// Times are in seconds, and the rest in bytes.
struct PartCost {
  // On the device, with the waits for the ranks of `tp`, which are also in `exchanging`.
  double forward = 0;
  double backward = 0;
  double exchanging = 0;
  // What a checkpoint on its block would run again.
  double replay = 0;
  double issuing = 0;
  double saved = 0;
  // What it takes over from earlier parts, and so all that a checkpoint would keep.
  double received = 0;
  double parameters = 0;
  double trained = 0;
  // Those parameters that its block reads.
  double in_blocks = 0;
  // The same in float32.
  double wide_parameters = 0;
  double wide_trained = 0;

  PartCost& operator+=(const PartCost& other) {
    for (const auto member :
         {&PartCost::forward, &PartCost::backward, &PartCost::exchanging, &PartCost::replay, &PartCost::issuing,
          &PartCost::saved, &PartCost::received, &PartCost::parameters, &PartCost::trained, &PartCost::in_blocks,
          &PartCost::wide_parameters, &PartCost::wide_trained})
      this->*member += other.*member;
    return *this;
  }
};

struct PassCosts {
  std::vector<PartCost> parts{};
  // What is alive at the pass's peak besides all that is saved, such as the logits.
  double passing_bytes = 0;
};

class PassCoster {
 public:
  // `joint` is that of `forward` or, if it has `repeats`, of its shortened graph.
  static PassCosts of(const AnyGraph& forward, const std::optional<Repeats>& repeats, const BlockChain& chain,
                      const AnyGraph& joint, const StepOptions& options) {
    PassCoster coster(repeats ? repeats->shortened() : forward, repeats, chain, joint);
    coster.add_times(options);
    coster.add_parameters();
    coster.add_received();
    PassCosts costs{std::vector<PartCost>(chain.size()), coster.add_saves()};
    for (const AnyNode node : forward.all_nodes()) {
      if (!node.is_call()) continue;
      const PartCost& own = coster.by_node_[to_index(repeats ? repeats->stand_in(node.id()) : node.id())];
      PartCost& part = costs.parts[chain.part_of(node.id())] += own;
      if (chain.is_in_block(node.id())) part += {.replay = own.forward, .in_blocks = own.parameters};
    }
    costs.parts.back() += coster.of_loss_;
    return costs;
  }

 private:
  PassCoster(const AnyGraph& captured, const std::optional<Repeats>& repeats, const BlockChain& chain,
             const AnyGraph& joint)
      : repeats_(repeats ? &*repeats : nullptr), chain_(&chain), joint_(&joint), by_node_(captured.id_limit()) {}

  PartCost& cost_of(NodeId origin) { return origin == NodeId::None ? of_loss_ : by_node_[to_index(origin)]; }

  [[nodiscard]] std::size_t part_of(NodeId origin) const {
    if (origin == NodeId::None) return chain_->size() - 1;
    if (repeats_ == nullptr) return chain_->part_of(origin);
    return chain_->part_of(
        repeats_->original(origin, repeats_->zone_of(origin) > Zone::Middle ? repeats_->left_out() : 0).id());
  }

  // Whether the host or the device is the slower shows only in a whole step, so the two are timed apart.
  void add_times(StepOptions options) {
    const double issue_seconds = std::exchange(options.device.kernels.issue_seconds, 0);
    options.device.kernels.fresh_byte_seconds = 0;
    Schedule schedule = schedule_of(*joint_, options, modelled_seconds(options));
    schedule.run();
    for (double reached = 0; const Schedule::Kernel& kernel : schedule.kernels()) {
      PartCost& cost = cost_of(joint_->node(kernel.node).origin());
      const double seconds = kernel.reached - std::exchange(reached, kernel.reached);
      if (is_in_backward(joint_->node(kernel.node))) {
        cost.backward += seconds;
      } else {
        cost.forward += seconds;
      }
      cost.exchanging += kernel.blocked;
      if (kernel.is_queued) cost.issuing += issue_seconds;
    }
  }

  void add_parameters() {
    std::vector<bool> is_counted(joint_->storage_limit());
    for (const AnyNode source : placeholders(*joint_)) {
      const MetaTensor& tensor = source.output();
      if (source.role() != Role::Parameter || source.uses().empty() || is_counted[index_of(tensor.storage)]) continue;
      is_counted[index_of(tensor.storage)] = true;
      PartCost& cost = cost_of(joint_->node(source.uses().front().user).origin());
      const DType wide = is_floating_point(tensor.dtype) ? accumulation_dtype(tensor.dtype) : tensor.dtype;
      const auto bytes = static_cast<double>(tensor.nbytes());
      const auto wide_bytes = static_cast<double>(tensor.numel() * itemsize(wide));
      cost += {.parameters = bytes, .wide_parameters = wide_bytes};
      if (tensor.requires_grad) cost += {.trained = bytes, .wide_trained = wide_bytes};
    }
  }

  void add_received() {
    // By storage, until a later part has read it.
    std::vector<std::optional<std::size_t>> makers(joint_->storage_limit());
    std::vector<bool> is_known(joint_->storage_limit());
    for (const AnyNode node : joint_->all_nodes()) {
      if (node.phase() != Phase::Forward) break;
      for (const Operand& operand : node.operands()) {
        const MetaTensor tensor = joint_->metadata(operand);
        std::optional<std::size_t>& maker = makers[index_of(tensor.storage)];
        if (!maker || *maker >= part_of(node.origin())) continue;
        cost_of(node.origin()).received += static_cast<double>(tensor.storage_bytes);
        maker.reset();
      }
      for (const MetaTensor& result : node.outputs()) {
        if (node.is_call() && result.defined() && !is_known[index_of(result.storage)])
          makers[index_of(result.storage)] = part_of(node.origin());
        is_known[index_of(result.storage)] = true;
      }
    }
  }

  // Returns `passing_bytes`.
  double add_saves() {
    const Liveness liveness(*joint_);
    std::vector<bool> is_counted(joint_->storage_limit());
    Int saved = 0;
    for (const auto& [value, by] : joint_->annotations().saves) {
      const std::size_t storage = index_of(joint_->metadata(value).storage);
      const Lifetime& life = liveness.lifetimes()[storage];
      if (by == NodeId::None || life.kind != MemoryKind::Saved || is_counted[storage]) continue;
      is_counted[storage] = true;
      cost_of(by).saved += static_cast<double>(life.bytes);
      saved += life.bytes;
    }
    std::vector<Int> changes(joint_->size() + 1);
    for (const Lifetime& life : liveness.lifetimes()) {
      if (life.kind != MemoryKind::Saved && life.kind != MemoryKind::Temporary) continue;
      changes[life.first] += life.bytes;
      changes[life.last + 1] -= life.bytes;
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return static_cast<double>(std::max<Int>(std::ranges::max(changes) - saved, 0));
  }

  const Repeats* repeats_;
  const BlockChain* chain_;
  const AnyGraph* joint_;
  // By node of the graph that was captured.
  std::vector<PartCost> by_node_;
  PartCost of_loss_;
};

}  // namespace metafx::detail
