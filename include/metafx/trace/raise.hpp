#pragma once

// Turns the calls that the dispatcher saw into the nodes that torch.fx would show.

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/boundary.hpp>
#include <metafx/ir/copy.hpp>
#include <metafx/ops/batch_norm.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/view.hpp>
#include <metafx/trace/module_index.hpp>
#include <metafx/trace/policy.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// Consecutive calls that become one node.
struct Group {
  std::span<const NodeId> calls{};
  AnyOp op{};
  std::vector<Operand> operands{};
  std::vector<Value> results{};
};

inline Group group_of_one(const AnyGraph& graph, std::span<const NodeId> calls) {
  const AnyNode call = graph.node(calls.front());
  Group group{calls.first(1), call.op(), {call.operands().begin(), call.operands().end()}};
  for (std::uint32_t i = 0; i < call.outputs().size(); ++i) group.results.push_back(call.value(i));
  return group;
}

inline bool is_attribute(const AnyGraph& graph, const Operand& operand, Int rank) {
  const auto value = operand.value();
  return value && graph.node(value->node).is<GetAttr>() && graph.metadata(operand).dim() == rank;
}

// The call after `calls[position]`, if it is the only reader of that one's result, at `operand`.
inline std::optional<AnyNode> sole_reader(const AnyGraph& graph, std::span<const NodeId> calls, std::size_t position,
                                          std::uint32_t operand) {
  if (position + 1 >= calls.size()) return std::nullopt;
  const AnyNode call = graph.node(calls[position]);
  const AnyNode next = graph.node(calls[position + 1]);
  const bool is_sole = call.uses().size() == 1 && call.uses()[0] == Use{next.id(), operand};
  return is_sole && call.region() == next.region() && call.mode() == next.mode() ? std::optional(next) : std::nullopt;
}

// nn::Linear runs `t, addmm`, or `t, matmul` and then `add_` if it has a bias.
inline std::optional<Group> linear_group(const AnyGraph& graph, std::span<const NodeId> calls) {
  const AnyNode transpose = graph.node(calls.front());
  if (!transpose.is<ops::T>() || !is_attribute(graph, transpose.operands()[0], 2)) return std::nullopt;
  const auto linear = [&](std::size_t count, const Operand& input, const Operand& bias) {
    return Group{calls.first(count), ops::Linear{}, {input, transpose.operands()[0], bias}, {Value{calls[count - 1]}}};
  };
  if (const auto addmm = sole_reader(graph, calls, 0, 2); addmm && addmm->op() == ops::Addmm{}) {
    if (is_attribute(graph, addmm->operands()[0], 1)) return linear(2, addmm->operands()[1], addmm->operands()[0]);
  }
  const auto matmul = sole_reader(graph, calls, 0, 1);
  if (!matmul || !matmul->is<ops::Matmul>()) return std::nullopt;
  const auto add = sole_reader(graph, calls, 1, 0);
  const bool has_bias = add && add->op() == ops::InPlace<ops::Add>{} && is_attribute(graph, add->operands()[1], 1);
  return has_bias ? linear(3, matmul->operands()[0], add->operands()[1]) : linear(2, matmul->operands()[0], {});
}

// The attribute that `operand` is, after any additions to it.
inline std::optional<Value> counter_behind(const AnyGraph& graph, Operand operand) {
  while (operand.value() && graph.node(operand.value()->node).is<ops::InPlace<ops::Add>>()) {
    operand = graph.node(operand.value()->node).operands()[0];
  }
  return is_attribute(graph, operand, 0) ? operand.value() : std::nullopt;
}

// A batch norm layer in training counts its batches first.
inline std::optional<Group> batch_norm_group(const AnyGraph& graph, std::span<const NodeId> calls) {
  const AnyNode count = graph.node(calls.front());
  if (calls.size() < 2 || !count.is<ops::InPlace<ops::Add>>() || !counter_behind(graph, count.value()))
    return std::nullopt;
  const AnyNode norm = graph.node(calls[1]);
  const bool is_together = norm.module() == count.module() && norm.region() == count.region();
  if (!norm.is<ops::BatchNorm>() || !is_together || !count.operands()[1].number()) return std::nullopt;
  Group group = group_of_one(graph, calls.subspan(1));
  group.calls = calls.first(2);
  group.operands.push_back(count.operands()[0]);
  return group;
}

inline Body body_of(const AnyGraph& graph, const Group& group) {
  const auto local = [&](const Operand& operand) -> Operand {
    const auto value = operand.value();
    if (!value) return operand;
    const auto call = std::ranges::find(group.calls, value->node);
    if (call != group.calls.end())
      return Body::result(static_cast<std::size_t>(call - group.calls.begin()), value->index);
    return Body::operand(static_cast<std::size_t>(std::ranges::find(group.operands, operand) - group.operands.begin()));
  };
  Body body;
  for (const NodeId id : group.calls) {
    Body::Call& call = body.calls.emplace_back(Body::Call{.op = graph.node(id).op(), .mode = graph.node(id).mode()});
    for (const Operand& operand : graph.node(id).operands()) call.operands.push_back(local(operand));
  }
  for (const Value result : group.results) body.results.push_back(local(result));
  return body;
}

class Raiser {
 public:
  static AnyGraph raise(const AnyGraph& captured, const AnyTracePolicy& policy) {
    return Raiser(captured, policy).run();
  }

 private:
  Raiser(const AnyGraph& captured, const AnyTracePolicy& policy)
      : source_(&captured), policy_(&policy), modules_(captured.annotations().modules), copier_(captured, raised_) {}

  AnyGraph run() && {
    std::vector<NodeId> all_calls;
    for (const AnyNode node : source_->all_nodes()) {
      if (node.is<Placeholder>()) copier_.copy(node);
      if (node.is_call()) all_calls.push_back(node.id());
    }
    for (std::span<const NodeId> calls = all_calls; !calls.empty();) calls = calls.subspan(add_next(calls));
    raised_.output(copier_[source_->results()]);
    raised_.annotations() = source_->annotations();
    return std::move(raised_);
  }

  // The outermost leaf around a call.
  [[nodiscard]] const ModuleInfo* leaf_of(NodeId call) const {
    const ModuleInfo* leaf = nullptr;
    for (std::string_view path = source_->node(call).module(); !path.empty(); path = before_last(path, ".")) {
      const ModuleInfo* module = modules_.find(path);
      if (module != nullptr && policy_->is_leaf(*module)) leaf = module;
    }
    return leaf;
  }

  // Returns how many of `calls` the new node stands for.
  std::size_t add_next(std::span<const NodeId> calls) {
    const ModuleInfo* leaf = leaf_of(calls.front());
    std::optional<Group> group;
    if (source_->node(calls.front()).body() != nullptr) {
      group = group_of_one(*source_, calls);
      leaf = nullptr;
    } else if (leaf != nullptr && !modules_.is_simple_layer(leaf->path)) {
      group = module_group(*leaf, calls);
    } else {
      group = linear_group(*source_, calls);
      if (!group && leaf != nullptr) group = batch_norm_group(*source_, calls);
      if (!group) group = group_of_one(*source_, calls);
      // What merely reads a layer's weight is no call of that layer.
      if (leaf != nullptr && !is_call_of(*leaf, group->op.name())) leaf = nullptr;
    }
    add(*group, leaf);
    // The layer's next call reads the counter as the result of this one's addition.
    if (group->op.is<ops::BatchNorm>() && group->calls.size() > 1)
      copier_.bind(Value{calls.front()}, copier_[group->operands.back()]);
    return group->calls.size();
  }

  [[nodiscard]] Group module_group(const ModuleInfo& leaf, std::span<const NodeId> calls) const {
    const RegionId region = source_->node(calls.front()).region();
    const auto end = std::ranges::find_if(calls, [&](NodeId id) {
      const AnyNode call = source_->node(id);
      return !is_within(call.module(), leaf.path) || call.region() != region || call.body() != nullptr;
    });
    calls = {calls.begin(), end};
    if (calls.size() == 1) return group_of_one(*source_, calls);
    Boundary boundary = boundary_of(*source_, calls);
    const Opaque op{.name = leaf.type, .arguments = {{"inputs", OperandRange{0, boundary.inputs.size(), true}}}};
    return {calls, op, {boundary.inputs.begin(), boundary.inputs.end()}, std::move(boundary.outputs)};
  }

  void add(const Group& group, const ModuleInfo* leaf) {
    const AnyNode last = source_->node(group.calls.back());
    const Body body = group.calls.size() > 1 ? body_of(*source_, group) : Body{};
    NodeOptions options = copier_.options_of(last);
    options.name = {};
    options.body = group.calls.size() > 1 ? &body : last.body();

    NodeKind kind = CallFunction{};
    const bool has_receiver = !group.operands.empty() && group.operands[0].value();
    if (has_receiver && policy_->is_method(group.op.name())) kind = CallMethod{};
    if (leaf != nullptr) kind = CallModule{options.module = leaf->path};

    std::vector<Operand> operands = copier_[group.operands];
    std::vector<MetaTensor> outputs;
    outputs.reserve(group.results.size());
    for (const Value result : group.results) outputs.push_back(copier_.moved(source_->metadata(result)));
    const NodeId id = raised_.add(kind, group.op, std::move(operands), std::move(outputs), options);
    for (std::uint32_t i = 0; i < group.results.size(); ++i) copier_.bind(group.results[i], Value{id, i});
  }

  const AnyGraph* source_;
  const AnyTracePolicy* policy_;
  ModuleIndex modules_;
  AnyGraph raised_;
  GraphCopier copier_;
};

}  // namespace metafx::detail
