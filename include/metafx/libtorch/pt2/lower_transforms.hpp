#pragma once

// Replaces each `vmap` and `jvp` of an imported graph by the plain calls that it makes.

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/PlumbingHelper.h>
#include <ATen/functorch/TensorWrapper.h>
#include <ATen/ops/_make_dual.h>
#include <ATen/ops/_unpack_dual.h>
#include <torch/csrc/autograd/forward_grad.h>

#include <map>
#include <metafx/analysis/shapes.hpp>
#include <metafx/io/pt2/transforms.hpp>
#include <metafx/ir/boundary.hpp>
#include <metafx/ir/copy.hpp>
#include <metafx/libtorch/aten/aten_domain.hpp>
#include <metafx/libtorch/aten/module_scope.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <mutex>
#include <string>
#include <vector>

namespace metafx::detail::pt2 {

// Does what the markers say, with LibTorch's own functorch.
class TransformStack {
 public:
  TransformStack() = default;
  TransformStack(const TransformStack&) = delete;
  TransformStack& operator=(const TransformStack&) = delete;
  ~TransformStack() {
    exit_dual_level();
    while (!levels_.empty()) pop();
  }

  Tensors run(const Opaque& marker, std::string_view name, const Tensors& operands) {
    if (operands.empty()) {
      enter_or_leave(marker, name);
      return {};
    }
    const at::Tensor& tensor = operands.front();
    if (name == "_add_batch_dim")
      return {at::functorch::addBatchDim(tensor, integer_at(marker, 1), level(integer_at(marker, 2)))};
    if (name == "_remove_batch_dim")
      return {without_batch_dim(tensor, level(integer_at(marker, 1)), integer_at(marker, 2), integer_at(marker, 3))};
    if (name == "_make_dual") return {at::_make_dual(tensor, operands.back(), 0)};
    if (name == "_unpack_dual") {
      auto [primal, tangent] = at::_unpack_dual(tensor, 0);
      return {std::move(primal), std::move(tangent)};
    }
    require<Error>(name == "_unwrap_for_grad", "this transform is not supported");
    const at::functorch::TensorWrapper* wrapper = at::functorch::maybeGetTensorWrapper(tensor);
    return {wrapper != nullptr && wrapper->level() == level(integer_at(marker, 1)) ? wrapper->value() : tensor};
  }

  // A primal and its tangent are freed together, when a call on them has ended. A view of each is its last use in the
  // graph.
  void keep_duals_until_now(std::span<const c10::IValue> operands) const {
    for (const c10::IValue& operand : operands) {
      if (dual_lock_.owns_lock() && operand.isTensor() &&
          at::functorch::maybeGetTensorWrapper(operand.toTensor()) != nullptr)
        static_cast<void>(operand.toTensor().alias());
    }
  }

 private:
  void enter_or_leave(const Opaque& marker, std::string_view name) {
    using at::functorch::TransformType;
    if (name == "_vmap_increment_nesting") {
      levels_.push_back(
          at::functorch::initAndPushDynamicLayer(TransformType::Vmap, integer_at(marker, 0), randomness_of(marker)));
    } else if (name == "_jvp_increment_nesting") {
      levels_.push_back(at::functorch::initAndPushDynamicLayer(TransformType::Jvp, {}, {}, {}, true));
    } else if (name.ends_with("_decrement_nesting")) {
      pop();
    } else if (name == "_enter_dual_level") {
      // LibTorch has one such level for the whole process.
      static std::mutex mutex;
      require<Error>(!dual_lock_.owns_lock(), "a dual level is entered twice");
      std::unique_lock lock(mutex);
      torch::autograd::ForwardADLevel::get_next_idx();
      dual_lock_ = std::move(lock);
    } else if (name == "_exit_dual_level") {
      exit_dual_level();
    } else {
      require<Error>(name == "lazy_load_decompositions", "this transform is not supported");
    }
  }

  static at::functorch::RandomnessType randomness_of(const Opaque& marker) {
    using enum at::functorch::RandomnessType;
    const Attribute& given = marker.arguments.back().value;
    if (given == Attribute(std::string("same"))) return Same;
    return given == Attribute(std::string("different")) ? Different : Error;
  }

  // A result that does not depend on what is mapped over is the same for each member.
  static at::Tensor without_batch_dim(const at::Tensor& tensor, Int level, Int members, Int out_dim) {
    const auto [plain, dim] = at::functorch::unwrapTensorAtLevel(tensor, level);
    if (dim) return *dim == out_dim ? plain : plain.movedim(*dim, out_dim);
    std::vector<Int> sizes = plain.sizes().vec();
    sizes.insert(sizes.begin() + wrap_dim(out_dim, plain.dim() + 1), members);
    return plain.unsqueeze(out_dim).expand(sizes);
  }

  // The file counts its levels from 1.
  [[nodiscard]] Int level(Int recorded) const {
    require<Error>(recorded >= 1 && recorded <= std::ssize(levels_), "no transform has the level ", recorded);
    return levels_[to_index(recorded - 1)];
  }

  void pop() {
    if (levels_.empty()) return;
    at::functorch::popDynamicLayerAndDeleteMetadata();
    levels_.pop_back();
  }

  void exit_dual_level() {
    if (!dual_lock_.owns_lock()) return;
    torch::autograd::ForwardADLevel::release_idx(0);
    dual_lock_.unlock();
  }

  std::vector<Int> levels_;
  std::unique_lock<std::mutex> dual_lock_;
};

// The calls from each outermost transform's first marker to its last.
inline std::vector<std::vector<NodeId>> transformed_runs(const AnyGraph& graph) {
  std::vector<std::vector<NodeId>> runs;
  int depth = 0;
  for (const AnyNode node : graph.all_nodes()) {
    const std::string marker = marker_of(node.op());
    if (!node.is_call() || (depth == 0 && marker.empty())) continue;
    require<Error>(depth > 0 || node.operands().empty(), node.place(),
                   ": forward-mode AD is supported only through torch.func.jvp");
    if (depth == 0) runs.emplace_back();
    runs.back().push_back(node.id());
    if (marker.ends_with("_increment_nesting")) ++depth;
    if (marker.ends_with("_decrement_nesting")) --depth;
  }
  return runs;
}

// Runs the calls of a graph on tensors without data, and gives the markers to functorch.
inline Tensors run_transformed(const AnyGraph& part, const Tensors& inputs) {
  TransformStack transforms;
  const auto call = [&](AnyNode node, std::span<const c10::IValue> operands, Stack& results) {
    const ModuleScope scope(node.module());
    const std::string marker = marker_of(node.op());
    try {
      const Tensors made = marker.empty()
                               ? call_in_mode(node.op(), node.mode(), operands)
                               : transforms.run(node.op().get<Opaque>(), marker,
                                                tensors_among(c10::ArrayRef(operands.data(), operands.size())));
      results.assign(made.begin(), made.end());
      if (marker.empty()) transforms.keep_duals_until_now(operands);
    } catch (const c10::Error& error) {
      fail(first_line_of(error));
    }
  };
  Tensors outputs = tensors_among(Interpreter(AtenDomain({}, call)).run(part, Stack(inputs.begin(), inputs.end())));
  for (at::Tensor& output : outputs) output = at::functorch::unwrapIfDead(output);
  return outputs;
}

inline void lower_run(AnyGraph& graph, std::span<const NodeId> run, const OpTable& table) {
  const Boundary boundary = boundary_of(graph, run);
  AnyGraph part;
  GraphCopier extractor(graph, part);
  std::vector<MetaArg> inputs;
  inputs.reserve(boundary.inputs.size());
  for (const Value input : boundary.inputs) inputs.push_back({.tensor = part.metadata(extractor.add_input(input))});
  for (const NodeId id : run) extractor.copy(graph.node(id));
  part.output(extractor[std::vector<Operand>(boundary.outputs.begin(), boundary.outputs.end())]);

  const Capture plain = record_forward(table, {.data_dependent_sizes = true}, {}, inputs, [&](const Tensors& tensors) {
    return Flattened{run_transformed(part, tensors), {}};
  });
  require<Error>(plain.attributes.empty(),
                 "a call under vmap or jvp makes a constant, which a graph of a file cannot hold");
  {
    const auto in_its_place = graph.inserting_after(run.back());
    GraphCopier inliner(plain.graph, graph);
    for (auto input = boundary.inputs.begin(); const AnyNode node : plain.graph.all_nodes()) {
      if (node.is<Placeholder>()) inliner.bind(node.value(), *input++);
      if (node.is_call()) inliner.copy(node);
    }
    for (std::size_t i = 0; i < boundary.outputs.size(); ++i)
      graph.replace_all_uses(boundary.outputs[i], inliner[plain.graph.results()[i]].value().value());
  }
  for (const NodeId id : run | std::views::reverse) graph.erase(id);
}

// An op without a rule keeps the results that the file records.
class ImportedDomain : public MetaDomain<DatalessRule> {
 public:
  ImportedDomain(const AnyGraph& graph, const OpTable& table)
      : MetaDomain(DatalessRule(table)), without_rule_(graph.annotations().ops_without_rule) {}

  void call(AnyNode node, MetaTensors operands, std::vector<MetaTensor>& results) {
    if (std::ranges::find(without_rule_, node.op().name()) == without_rule_.end())
      return MetaDomain::call(node, operands, results);
    results.assign(node.outputs().begin(), node.outputs().end());
    for (MetaTensor& result : results) result.storage = renamed(result.storage);
  }

 private:
  std::span<const std::string> without_rule_;
};

inline void lower_transforms(AnyGraph& graph, const OpTable& table) {
  for (const std::vector<NodeId>& run : transformed_runs(graph)) lower_run(graph, run, table);
  Shapes(graph, input_metadata(graph), ImportedDomain(graph, table)).store_in(graph);
}

}  // namespace metafx::detail::pt2
