#pragma once

#include <ATen/SequenceNumber.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/node.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// Autograd numbers its nodes as forward makes them, which ties each backward kernel to its cause.
class AutogradOrigins {
 public:
  // The nodes that autograd has made since the last claim belong to `origin`.
  void claim(NodeId origin) { ends_.push_back({at::sequence_number::peek(), origin}); }

  // That of the node that autograd is running, if it has one.
  [[nodiscard]] std::optional<NodeId> current() const {
    const auto node = torch::autograd::get_current_node();
    if (!node) return std::nullopt;
    const auto found = std::ranges::upper_bound(ends_, node->sequence_nr(), {}, &SequenceEnd::end);
    return found != ends_.end() ? std::optional(found->origin) : std::nullopt;
  }

 private:
  struct SequenceEnd {
    std::uint64_t end;
    NodeId origin;
  };

  std::vector<SequenceEnd> ends_;
};

// Tells in which phase a kernel runs, and which node of the forward graph caused it.
class Attribution {
 public:
  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] NodeId origin() const { return origin_; }

  // Kernels are below autograd: running one again must not record it.
  [[nodiscard]] NodeOptions kernel_options() const {
    return {.mode = {.grad_enabled = false}, .phase = phase_, .origin = origin_};
  }

  void enter(Phase phase) {
    phase_ = phase;
    origin_ = NodeId::None;
  }

  // The calls of forward from now on come from this node.
  void set_origin(NodeId origin) {
    if (phase_ == Phase::Forward) origin_ = origin;
  }

  // The calls of the program so far, which are numbered from zero.
  [[nodiscard]] std::size_t call_count() const { return call_origins_.size(); }
  [[nodiscard]] NodeId origin_of_call(std::size_t number) const {
    return number < call_origins_.size() ? call_origins_[number] : NodeId::None;
  }

  // `call` is one that the program itself makes.
  void attribute(c10::function_ref<void()> call) {
    if (phase_ != Phase::Forward && phase_ != Phase::Recompute) return call();
    if (phase_ == Phase::Recompute)
      origin_ = next_replayed_ < call_count() ? call_origins_[next_replayed_++] : NodeId::None;
    call();
    call_origins_.push_back(origin_);
    claim_autograd_nodes();
  }

  // The nodes that autograd has made since the last claim belong to the current origin.
  void claim_autograd_nodes() { autograd_.claim(origin_); }

  // `replay` makes the calls of forward again, in their order, from `first_call` on.
  void recompute(std::size_t first_call, c10::function_ref<void()> replay) {
    next_replayed_ = first_call;
    const auto leave =
        c10::make_scope_exit([this, outer = std::exchange(phase_, Phase::Recompute)] { phase_ = outer; });
    replay();
  }

  void follow_autograd() { origin_ = autograd_.current().value_or(origin_); }

 private:
  Phase phase_ = Phase::Forward;
  NodeId origin_ = NodeId::None;
  std::vector<NodeId> call_origins_;
  std::size_t next_replayed_ = 0;
  AutogradOrigins autograd_;
};

}  // namespace metafx::detail
