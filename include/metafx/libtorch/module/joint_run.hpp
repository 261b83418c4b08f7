#pragma once

#include <metafx/interpret/interpreter.hpp>
#include <metafx/libtorch/aten/aten_domain.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/module/prepared_joint.hpp>
#include <optional>
#include <span>
#include <utility>

namespace metafx::detail {

// A joint graph has autograd's kernels and autocast's casts in it already, so both are off while it runs.
struct BelowAutograd {
  explicit BelowAutograd(at::Device device) : no_autocast(device.type(), std::nullopt) {}

  at::NoGradGuard no_grad;
  AutocastScope no_autocast;
};

// One run of a joint graph, which may pause between any two nodes. A tensor lives until its last reader has run.
class JointRun {
 public:
  JointRun(const PreparedJoint& joint, at::Device device, AnyObserver observer = {})
      : joint_(&joint),
        device_(device),
        next_(joint.graph.all_nodes().begin()),
        environment_(joint.graph),
        interpreter_(
            AtenDomain({}, [this](AnyNode node, auto operands, Stack& results) { call(node, operands, results); }),
            std::move(observer)) {}
  JointRun(const JointRun&) = delete;
  JointRun& operator=(const JointRun&) = delete;
  ~JointRun() = default;

  // The node that is to run.
  [[nodiscard]] AnyNode next() const { return *next_; }

  // Runs it. `input` is for a placeholder.
  void step(const c10::IValue& input = {}) { Stepper::run_node(interpreter_, *next_++, environment_, input); }

  // Takes `results` for its own, as they were made in an earlier run.
  void skip(Stack results) {
    if (next().is<Placeholder>()) return step(results.front());
    known_results_ = std::move(results);
    step();
  }

  [[nodiscard]] bool has_run(NodeId node) const { return environment_.has_run(node); }

  // Reads a result in the place of the output node.
  c10::IValue take(Value result) { return environment_.take(result); }

 private:
  void call(AnyNode node, std::span<const c10::IValue> operands, Stack& results) {
    if (known_results_) {
      results = *std::exchange(known_results_, std::nullopt);
    } else {
      joint_->calls[to_index(node.id())]->run_flat(operands, device_, results);
    }
  }

  const PreparedJoint* joint_;
  at::Device device_;
  NodeRange<AnyNode>::Iterator next_;
  std::optional<Stack> known_results_;
  Environment<c10::IValue> environment_;
  Interpreter<AtenDomain, AnyObserver> interpreter_;
};

}  // namespace metafx::detail
