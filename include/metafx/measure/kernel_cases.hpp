#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/analysis/cost.hpp>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/measure/node_timer.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace metafx {

/// One op with one set of operands, however often a graph calls it.
struct KernelCase {
  AnyOp op{};
  std::vector<MetaTensor> operands{};
  std::vector<MetaTensor> results{};
  /// Where it is first called.
  std::string module{};
  /// How often the graph calls it.
  std::size_t calls = 0;
  /// Another case of its graph has the same op, dtypes and sizes but other strides, so `name()` shows them.
  bool names_strides = false;
  /// The same for attributes.
  bool names_attributes = false;

  /// Such as `"mm(float32[8, 16], float32[16, 4])"`, with the strides or attributes that tell it from other cases.
  [[nodiscard]] std::string name() const {
    std::vector<std::string> given;
    for (const MetaTensor& operand : operands) {
      if (!operand.defined()) continue;
      given.push_back(operand.number ? detail::concat(*operand.number) : detail::concat(operand));
      if (names_strides && !operand.number && operand.strides != empty_like(operand, MemoryFormat::Contiguous).strides)
        given.back() += detail::concat(" strides ", operand.strides);
    }
    if (names_attributes) {
      for (const auto& [attribute, value] : op.spelled(operands.size()).arguments) {
        if (!std::holds_alternative<OperandRange>(value) && !std::holds_alternative<std::monostate>(value))
          given.push_back(attribute + '=' + detail::to_string(value));
      }
    }
    return op.name() + '(' + detail::join(given) + ')';
  }
};

namespace detail {

// All that a kernel's time depends on.
inline std::vector<Int> case_key(const AnyOp& op, MetaTensors operands) {
  std::vector<Int> key{static_cast<Int>(op.hash())};
  for (const MetaTensor& operand : operands) {
    key.insert(key.end(), {static_cast<Int>(operand.dtype), operand.dim()});
    if (operand.number) key.push_back(std::bit_cast<Int>(operand.number->to_double()));
    key.insert(key.end(), operand.sizes.begin(), operand.sizes.end());
    key.insert(key.end(), operand.strides.begin(), operand.strides.end());
  }
  return key;
}

inline void tell_apart(std::vector<KernelCase>& cases) {
  std::map<std::string, std::vector<KernelCase*>> by_name;
  for (KernelCase& kernel : cases) by_name[kernel.name()].push_back(&kernel);
  for (const auto& [name, alike] : by_name) {
    for (KernelCase* kernel : alike) {
      for (const KernelCase* other : alike) {
        kernel->names_attributes |= kernel->op != other->op;
        kernel->names_strides |=
            !std::ranges::equal(kernel->operands, other->operands, {}, &MetaTensor::strides, &MetaTensor::strides);
      }
    }
  }
}

}  // namespace detail

/// The calls of `graph` that differ in op, attributes, dtypes, sizes or strides, without views, in the order in which
/// each first runs.
inline std::vector<KernelCase> kernel_cases(const AnyGraph& graph) {
  detail::require_metadata(graph);
  std::vector<KernelCase> cases;
  std::map<std::vector<Int>, std::size_t> positions;
  std::vector<MetaTensor> operands;
  for (const AnyNode node : graph.nodes()) {
    if (!detail::does_work(node)) continue;
    graph.gather_metadata(node.op_operands(), operands);
    if (detail::only_returned_its_operand(node.op(), operands, node.outputs())) continue;
    const auto [position, is_new] = positions.try_emplace(detail::case_key(node.op(), operands), cases.size());
    if (is_new)
      cases.push_back(
          {node.op(), operands, {node.outputs().begin(), node.outputs().end()}, std::string(node.module())});
    ++cases[position->second].calls;
  }
  detail::tell_apart(cases);
  return cases;
}

/// Measured times of kernels, by op and operands. It is a `KernelTimeModel`, so planners take it in the place of the
/// modelled ones.
class KernelTimes {
 public:
  /// Several times for one kernel give their mean.
  void add(const AnyOp& op, MetaTensors operands, double seconds) {
    Sum& sum = sums_[detail::case_key(op, operands)];
    sum = {sum.seconds + seconds, sum.count + 1};
  }

  std::optional<double> operator()(const AnyOp& op, MetaTensors operands, MetaTensors /*results*/ = {}) const {
    const auto found = sums_.find(detail::case_key(op, operands));
    return found != sums_.end() ? std::optional(found->second.seconds / found->second.count) : std::nullopt;
  }

 private:
  struct Sum {
    double seconds = 0;
    double count = 0;
  };

  std::map<std::vector<Int>, Sum> sums_;
};

}  // namespace metafx
