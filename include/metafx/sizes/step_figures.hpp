#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/analysis/liveness.hpp>
#include <metafx/sizes/derivation.hpp>
#include <metafx/sizes/size_range.hpp>
#include <metafx/step/step.hpp>
#include <tuple>
#include <vector>

namespace metafx::detail {

// Adds up a derived step. When its storages come and go does not depend on their sizes.
class FigureTally {
 public:
  FigureTally(const AnyGraph& joint, const Derivation& derivation) {
    const Liveness liveness(joint);
    for (const Lifetime& life : liveness.lifetimes()) {
      if (life.value.node == NodeId::None) continue;
      const std::size_t tensor = derivation.tensor_number(life.value);
      if (life.kind == MemoryKind::Saved) ++saved_[tensor];
      if (life.unallocated_bytes > 0) continue;
      changes_.push_back({life.first, false, tensor});
      changes_.push_back({life.last, true, tensor});
    }
    std::ranges::sort(changes_, {}, [](const Change& change) { return std::tie(change.position, change.frees); });
    for (const AnyNode kernel : joint.nodes()) {
      if (!kernel.is_call() || derivation.flops(derivation.rule_number(kernel.id())) == 0) continue;
      ForwardBackward& calls = calls_[derivation.rule_number(kernel.id())];
      if (kernel.phase() == Phase::Forward || kernel.phase() == Phase::Loss) calls.forward += 1;
      if (kernel.phase() == Phase::Backward) calls.backward += 1;
    }
  }

  StepFigures operator()(const Derivation& derivation) const {
    StepFigures figures;
    for (const auto& [rule, calls] : calls_)
      figures.flops += {calls.forward * derivation.flops(rule), calls.backward * derivation.flops(rule)};
    Int live = 0;
    for (const auto& [position, frees, tensor] : changes_) {
      const Int bytes = derivation.tensor(tensor).storage_bytes;
      live = checked_add(live, frees ? -bytes : bytes);
      figures.peak_bytes = std::max(figures.peak_bytes, live);
    }
    for (const auto& [tensor, count] : saved_)
      figures.saved_bytes =
          checked_add(figures.saved_bytes, checked_mul(count, derivation.tensor(tensor).storage_bytes));
    return figures;
  }

 private:
  struct Change {
    std::size_t position;
    bool frees;
    std::size_t tensor;
  };

  std::vector<Change> changes_;
  // How often each distinct tensor is saved, and each distinct product runs.
  std::map<std::size_t, Int> saved_;
  std::map<std::size_t, ForwardBackward> calls_;
};

}  // namespace metafx::detail
