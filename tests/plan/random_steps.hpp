#pragma once

// Joint graphs that need no LibTorch. Their backward only reads what a real one would, and computes nothing of use.

#include <cstdint>
#include <metafx/step.hpp>
#include <random>
#include <ranges>
#include <vector>

namespace metafx::testing {

class RandomStep {
 public:
  RandomStep(std::uint64_t seed, int calls) : engine_(seed) {
    Value shown = forward.placeholder("x", meta({16, 8}));
    values_.push_back(joint.placeholder("x", meta({16, 8})));
    for (int call = 0; call < calls; ++call) {
      shown = forward.call_function(ops::Sin{}, {shown});
      options_.origin = shown.node;
      add_forward();
    }
    forward.output({shown});
    joint.annotations().model_outputs = {values_.back()};
    options_ = {.phase = Phase::Loss};
    const Value loss = call(ops::Neg{}, {values_.back()});
    options_.phase = Phase::Backward;
    Value gradient = call(ops::Neg{}, {loss});
    for (const Value saved : saved_ | std::views::reverse) {
      options_.origin = joint.node(saved.node).origin();
      const Value read = call(ops::Neg{}, {below(3) == 0 ? call(ops::T{}, {saved}) : saved});
      gradient = call(ops::TypeAs{}, {call(ops::Neg{}, {gradient}), read});
    }
    joint.output({loss, gradient});
  }

  std::size_t below(std::size_t count) { return engine_() % count; }

  Graph<> forward;
  Graph<> joint;

 private:
  Value call(const AnyOp& op, std::vector<Operand> operands) {
    return joint.call(CallFunction{}, op, std::move(operands), options_);
  }

  Value made_from(Value x) {
    const Int width = joint.metadata(x).size(1);
    switch (below(6)) {
      case 0: return call(ops::Mm{}, {x, joint.placeholder("w", meta({width, Int{4} << below(4)}), Role::Parameter)});
      case 1: return call(ops::InPlace<ops::Mul>{}, {call(ops::Exp{}, {x}), x});
      case 2:
        return call(ops::Mul{}, {x, saved_.emplace_back(call(ops::BernoulliInto{}, {call(ops::EmptyLike{}, {x})}))});
      case 3: return call(ops::Cat{{}, 1}, {call(ops::Alias{}, {x}), values_.front()});
      case 4: {
        const Value normed = call(ops::NativeLayerNorm{{}, {width}}, {x});
        saved_.push_back(normed.sibling(2));
        return normed;
      }
      default: return call(ops::Sin{}, {x});
    }
  }

  void add_forward() {
    values_.push_back(made_from(values_[values_.size() - 1 - below(std::min<std::size_t>(values_.size(), 2))]));
    if (below(4) != 0) saved_.push_back(values_.back());
  }

  std::mt19937_64 engine_;
  NodeOptions options_;
  std::vector<Value> values_;
  std::vector<Value> saved_;
};

}  // namespace metafx::testing
