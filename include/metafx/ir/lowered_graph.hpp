#pragma once

// A graph as it runs: bodies are inlined, and each region or body with a derivative is a function of its own.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/boundary.hpp>
#include <metafx/ir/copy.hpp>
#include <metafx/ir/lowered_function.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/ir/verify.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// The origin of each node is the node of the source graph that it comes from. None has metadata.
struct LoweredGraph {
  std::string name{};
  RegionKind kind = RegionKind::Checkpoint;
  AnyGraph graph{};
  std::vector<LoweredGraph> regions{};
  // The position in `regions` of what a node calls.
  std::map<NodeId, std::size_t> callees{};
  // Of a body with a derivative, which is then the only one of `regions`.
  std::optional<CustomFunction> function{};

  [[nodiscard]] const LoweredGraph* callee_of(AnyNode node) const {
    const auto found = callees.find(node.id());
    return found != callees.end() ? &regions[found->second] : nullptr;
  }
};

class Lowering {
 public:
  static LoweredGraph run(const AnyGraph& graph) {
    verify(graph);
    const std::vector<std::string> names = region_names(graph);
    LoweredGraph lowered{.name = "forward"};
    Lowering builder(graph, names, lowered, RegionId::None);
    std::vector<NodeId> calls;
    for (const AnyNode node : graph.nodes()) {
      if (node.is<Placeholder>()) builder.add_source(node);
      if (node.is_call()) calls.push_back(node.id());
    }
    builder.add_calls(calls);
    lowered.graph.output(builder.operands_for(graph.results()));
    return lowered;
  }

 private:
  Lowering(const AnyGraph& source, std::span<const std::string> names, LoweredGraph& lowered, RegionId region)
      : source_(&source), names_(names), lowered_(&lowered), copier_(source, lowered.graph), region_(region) {}

  void add_source(AnyNode node) {
    const NodeOptions options{.name = node.name(), .origin = node.id()};
    copier_.bind(node.id(), lowered_->graph.add(node.kind(), {}, {}, std::nullopt, options));
  }

  std::vector<Operand> operands_for(std::span<const Operand> originals) {
    for (const Operand& operand : originals) {
      const auto value = operand.value();
      if (value && !copier_.has(*value) && source_->node(value->node).is<GetAttr>())
        add_source(source_->node(value->node));
    }
    return copier_[originals];
  }

  // The region directly inside this function's that holds the call, if any.
  [[nodiscard]] RegionId child_holding(NodeId call) const {
    RegionId id = source_->node(call).region();
    if (id == region_) return RegionId::None;
    while (source_->region(id).parent != region_) id = source_->region(id).parent;
    return id;
  }

  void add_calls(std::span<const NodeId> calls) {
    while (!calls.empty()) {
      const RegionId child = child_holding(calls.front());
      std::size_t count = 1;
      while (child != RegionId::None && count < calls.size() && child_holding(calls[count]) == child) ++count;
      if (child != RegionId::None) {
        add_region(child, calls.first(count));
      } else {
        add_call(source_->node(calls.front()));
      }
      calls = calls.subspan(count);
    }
  }

  void add_call(AnyNode node) {
    NodeOptions options{
        .name = node.name(), .module = node.module(), .mode = node.mode(), .phase = node.phase(), .origin = node.id()};
    const std::vector<Operand> operands = operands_for(node.operands());
    if (node.body() == nullptr) {
      const NodeKind kind = node.is<CallMethod>() ? node.kind() : CallFunction{};
      return copier_.bind(node.id(), lowered_->graph.add(kind, node.op(), operands, std::nullopt, options));
    }
    const Body& body = *node.body();
    if (body.has_derivative()) return add_function(node, operands, options);
    std::vector<NodeId> added;
    const auto resolve = [&](const Operand& operand) -> Operand {
      const auto value = operand.value();
      if (!value) return operand;
      return value->node == NodeId{0} ? operands[value->index] : Value{added[to_index(value->node) - 1], value->index};
    };
    add_body_calls(lowered_->graph, body.calls, options, added, resolve);
    for (std::uint32_t i = 0; i < body.results.size(); ++i) copier_.bind(node.value(i), resolve(body.results[i]));
  }

  void add_function(AnyNode node, const std::vector<Operand>& operands, const NodeOptions& options) {
    const Body& body = *node.body();
    require<GraphError>(std::ranges::all_of(operands, [](const Operand& each) { return each.value().has_value(); }),
                        "node ", node.name(), " has a derivative, so all its operands must be tensors");
    LoweredGraph callee{.name = concat("Function", to_index(node.id())),
                        .graph = lower_forward(body, operands.size(), options),
                        .function = {{body.derivative.gradients.size(), body.derivative.outputs, body.results.size()}}};
    callee.regions.push_back({.name = callee.name + "Backward", .graph = lower_backward(body, options)});
    const NodeId call = lowered_->graph.add(CallFunction{}, Opaque{callee.name}, operands, std::nullopt, options);
    copier_.bind(node.id(), call);
    lowered_->callees.emplace(call, lowered_->regions.size());
    lowered_->regions.push_back(std::move(callee));
  }

  void add_region(RegionId id, std::span<const NodeId> calls) {
    Boundary boundary = boundary_of(*source_, calls);
    std::erase_if(boundary.inputs, [&](Value input) { return source_->node(input.node).is<GetAttr>(); });
    LoweredGraph callee{.name = names_[static_cast<std::size_t>(id)], .kind = source_->region(id).kind};
    Lowering inner(*source_, names_, callee, id);
    for (const Value input : boundary.inputs)
      inner.copier_.bind(input, callee.graph.placeholder(source_->node(input.node).name()));
    inner.add_calls(calls);
    callee.graph.output(inner.operands_for(std::vector<Operand>(boundary.outputs.begin(), boundary.outputs.end())));

    std::vector<Operand> operands = operands_for(std::vector<Operand>(boundary.inputs.begin(), boundary.inputs.end()));
    const std::string name =
        boundary.outputs.size() == 1 ? std::string(source_->node(boundary.outputs[0].node).name()) : callee.name;
    const NodeId call =
        lowered_->graph.add(CallFunction{}, Opaque{callee.name}, std::move(operands), std::nullopt, {.name = name});
    for (std::uint32_t i = 0; i < boundary.outputs.size(); ++i) copier_.bind(boundary.outputs[i], Value{call, i});
    lowered_->callees.emplace(call, lowered_->regions.size());
    lowered_->regions.push_back(std::move(callee));
  }

  const AnyGraph* source_;
  std::span<const std::string> names_;
  LoweredGraph* lowered_;
  GraphCopier copier_;
  RegionId region_;
};

inline LoweredGraph lower(const AnyGraph& graph) { return Lowering::run(graph); }

}  // namespace metafx::detail
