#pragma once

// Adds an optimizer's state and kernels to a joint graph. They are those of a step long after the first.

#include <cstddef>
#include <functional>
#include <metafx/device/host_memory.hpp>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/fused_update.hpp>
#include <metafx/ops/gather.hpp>
#include <metafx/ops/selection.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/ops/unary.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

class OptimizerWriter {
 public:
  OptimizerWriter(AnyGraph& joint, const StepOptions& options, bool has_state_on_host)
      : joint_(&joint), options_(&options), has_state_on_host_(has_state_on_host) {}

  void write() {
    std::vector<Update> updates;
    for (const auto& [gradient, of, indices] : joint_->annotations().gradients) {
      const AnyNode source = joint_->node(of);
      if (source.role() != Role::Parameter) continue;
      const Update one{source.target(), Value{of}, Value{of}, gradient};
      if (indices == Value{}) {
        updates.push_back(one);
      } else {
        update_rows(one, indices);
      }
    }
    const std::size_t together = options_->foreach && !has_state_on_host_ ? updates.size() : 1;
    for (std::size_t first = 0; first < updates.size(); first += together) {
      update(std::span(updates).subspan(first, together));
    }
  }

 private:
  struct Update {
    std::string path;
    Value parameter;
    // The parameter, or its master copy.
    Value weight;
    Value gradient;
    Value first_moment{};
    Value second_moment{};
    Value denominator{};
  };

  // Each stage runs on all of `updates` before the next begins.
  void update(std::span<Update> updates) {
    const auto each = [&](const std::function<void(Update&)>& stage) {
      for (Update& one : updates) {
        module_ = before_last(one.path, ".");
        stage(one);
      }
    };
    if (options_->master_weights) each([&](Update& one) { use_master_weight(one); });
    const bool is_adam = options_->optimizer == Optimizer::Adam || options_->optimizer == Optimizer::AdamW;
    if (options_->optimizer == Optimizer::AdamW8bit) {
      each([&](Update& one) { take_8_bit_step(one); });
    } else if (options_->fused) {
      each([&](Update& one) { take_fused_step(one); });
    } else if (is_adam) {
      each([&](Update& one) { update_moments(one); });
      each([&](Update& one) { one.denominator = call(ops::Sqrt{}, {one.second_moment}); });
      each([&](Update& one) { take_adam_step(one); });
    } else {
      if (options_->optimizer == Optimizer::Momentum) each([&](Update& one) { add_momentum(one); });
      each([&](Update& one) { in_place(ops::Add{{}, -learning_rate}, {one.weight, one.gradient}); });
    }
    each([&](Update& one) {
      if (one.weight != one.parameter) call(ops::CopyInto{}, {one.parameter, one.weight});
    });
    for (const auto& [kept, fetched] : std::exchange(fetched_, {})) call(ops::CopyInto{}, {kept, fetched});
    // A float32 gradient is a variable of the loop, and lives as long as its turn.
    for (const Update& one : updates) joint_->annotations().holds.push_back({one.gradient, last_});
  }

  void update_rows(const Update& one, Value indices) {
    require<Error>(options_->optimizer == Optimizer::Sgd && joint_->metadata(indices).size(0) == 1, one.path,
                   " has a sparse gradient, and only plain SGD on the rows of a table can be modelled with that");
    module_ = before_last(one.path, ".");
    in_place(ops::IndexAdd{0, -learning_rate}, {one.weight, call(ops::Select{}, {indices}), one.gradient});
  }

  void take_fused_step(const Update& one) {
    std::vector<Operand> operands{one.gradient, one.weight};
    if (options_->optimizer == Optimizer::Momentum) {
      operands.emplace_back(state(one, ".momentum_buffer"));
    } else if (options_->optimizer != Optimizer::Sgd) {
      operands.insert(operands.end(), {state(one, ".exp_avg"), state(one, ".exp_avg_sq")});
    }
    call(ops::FusedUpdate{}, std::move(operands));
  }

  // Each block of the state has a scale. A small tensor keeps its state in float32.
  void take_8_bit_step(const Update& one) {
    constexpr Int least_elements = 4096;
    constexpr Int block = 256;
    const Int elements = joint_->metadata(one.weight).numel();
    const DType dtype = elements < least_elements ? DType::Float32 : DType::UInt8;
    call(ops::FusedUpdate{}, {one.gradient, one.weight, state(one, ".state1", dtype), state(one, ".state2", dtype)});
    if (dtype == DType::Float32) return;
    for (const char* scales : {".absmax1", ".absmax2"})
      joint_->placeholder(one.path + scales, meta({ceil_div(elements, block)}), Role::OptimizerState);
  }

  void use_master_weight(Update& one) {
    const MetaTensor parameter = joint_->metadata(one.parameter);
    if (accumulation_dtype(parameter.dtype) == parameter.dtype) return;
    one.weight = joint_->placeholder(one.path + ".master", empty_like(parameter, DType::Float32), Role::OptimizerState);
    one.gradient = call(ops::ToCopy{DType::Float32}, {one.gradient});
  }

  void add_momentum(Update& one) {
    const Value buffer = state(one, ".momentum_buffer");
    in_place(ops::Mul{}, {buffer, beta1});
    one.gradient = in_place(ops::Add{}, {buffer, one.gradient});
  }

  void update_moments(Update& one) {
    if (options_->optimizer == Optimizer::AdamW) in_place(ops::Mul{}, {one.weight, 1 - (learning_rate * decay)});
    one.first_moment = state(one, ".exp_avg");
    one.second_moment = state(one, ".exp_avg_sq");
    if (options_->foreach) {
      in_place(ops::Lerp{}, {one.first_moment, one.gradient, 1 - beta1});
    } else {
      in_place(ops::Mul{}, {one.first_moment, beta1});
      in_place(ops::Add{{}, 1 - beta1}, {one.first_moment, one.gradient});
    }
    in_place(ops::Mul{}, {one.second_moment, beta2});
    in_place(ops::Addcmul{{}, 1 - beta2}, {one.second_moment, one.gradient, one.gradient});
  }

  // The bias corrections have come to 1, and are still divided by.
  void take_adam_step(Update& one) {
    const std::vector<Operand> operands{one.denominator, 1.0};
    one.denominator = options_->foreach ? in_place(ops::Div{}, operands) : call(ops::Div{}, operands);
    in_place(ops::Add{}, {one.denominator, epsilon});
    in_place(ops::Addcdiv{{}, -learning_rate}, {one.weight, one.first_moment, one.denominator});
  }

  Value state(const Update& one, const char* suffix, std::optional<DType> dtype = {}) {
    const MetaTensor weight = joint_->metadata(one.weight);
    const MetaTensor tensor = empty_like(weight, dtype.value_or(weight.dtype));
    if (!has_state_on_host_) return joint_->placeholder(one.path + suffix, tensor, Role::OptimizerState);
    const Value kept = joint_->placeholder(one.path + suffix, on_host(tensor), Role::OptimizerState);
    return fetched_.emplace_back(kept, call(ops::ToCopy{}, {kept})).second;
  }

  template <class Functional>
  Value in_place(const Functional& op, std::vector<Operand> operands) {
    return call(ops::InPlace<Functional>{op}, std::move(operands));
  }

  Value call(AnyOp op, std::vector<Operand> operands) {
    const Value result = joint_->call(CallFunction{}, std::move(op), std::move(operands),
                                      {.module = module_, .mode = {.grad_enabled = false}, .phase = Phase::Optimizer});
    last_ = result.node;
    return result;
  }

  // The usual values. Memory and time do not depend on them.
  static constexpr double learning_rate = 1e-3;
  static constexpr double decay = 1e-2;
  static constexpr double beta1 = 0.9;
  static constexpr double beta2 = 0.999;
  static constexpr double epsilon = 1e-8;

  AnyGraph* joint_;
  const StepOptions* options_;
  bool has_state_on_host_;
  // The state on the host and its copy on the device, for the update that is being written.
  std::vector<std::pair<Value, Value>> fetched_;
  std::string_view module_;
  NodeId last_ = NodeId::None;
};

inline void add_optimizer(AnyGraph& joint, const StepOptions& options, bool has_state_on_host = false) {
  if (options.optimizer != Optimizer::None) OptimizerWriter(joint, options, has_state_on_host).write();
}

}  // namespace metafx::detail
