#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/ops/collectives.hpp>
#include <metafx/parallel/kernel_stages.hpp>
#include <metafx/sharding/mesh.hpp>
#include <set>
#include <utility>
#include <vector>

namespace metafx::detail {

// One stage's forward and backward for one micro-batch, as a joint graph without an optimizer.
struct StageGraph {
  // A parameter that other stages have too.
  struct Tie {
    NodeId parameter;
    std::set<std::size_t> holders;
    Int tag;
  };

  AnyGraph graph;
  std::vector<Tie> ties;
  // By node of the whole joint graph.
  std::vector<NodeId> landings;
};

// The group of a message between two stages, whose ranks may be far apart.
inline ops::Collective link_between(std::size_t stage, std::size_t other, const MeshAxis& pipeline) {
  ops::Collective link = group_along(pipeline);
  link.group_stride *= std::abs((static_cast<Int>(stage) % pipeline.size) - (static_cast<Int>(other) % pipeline.size));
  return link;
}

class StageCutter {
 public:
  StageCutter(const AnyGraph& joint, const KernelStages& stages, std::size_t stage, const Layout& layout)
      : joint_(&joint),
        stages_(&stages),
        stage_(stage),
        layout_(&layout),
        writer_(joint, joint.size() / to_index(layout.stages()) * 9 / 8) {
    for (const KernelStages::Trained& one : stages.trained()) {
      for (const Value term : one.terms) {
        if (stages.stage_of(joint.node(term.node)) == stage) terms_.emplace(term.node, std::pair(&one, term));
      }
    }
  }

  StageGraph cut() && {
    bool has_turned = false;
    for (const AnyNode source : placeholders(*joint_)) {
      if (stages_->has_source(stage_, source)) writer_.copy(source);
    }
    receive(Phase::Forward);
    for (const AnyNode node : joint_->all_nodes()) {
      if (!has_turned && (is_in_backward(node) || node.is<Output>())) {
        turn();
        has_turned = true;
      }
      if (node.is_call() && stages_->stage_of(node) == stage_) add_kernel(node);
      writer_.pass(node);
    }
    send(Phase::Backward);
    return finish();
  }

 private:
  using Trained = KernelStages::Trained;

  [[nodiscard]] bool is_last() const { return static_cast<Int>(stage_) + 1 == layout_->stages(); }

  void turn() {
    writer_.move_to(Phase::Forward);
    if (is_last()) {
      for (const Value result : stages_->forward_results()) results_.push_back(on_this_stage(result));
      for (const Value output : joint_->annotations().model_outputs) on_this_stage(output);
    }
    send(Phase::Forward);
    receive(Phase::Backward);
  }

  // `each` is given the flat tensor of every storage that goes from the stage `from` to its neighbour, and a tag.
  void for_each_message(Phase phase, std::size_t from, const auto& each) {
    Int tag = static_cast<Int>(from);
    for (const auto& [first_value, home, end] : stages_->crossings()) {
      const bool passes = phase == Phase::Forward ? home <= from && from < end : end < from && from <= home;
      if (passes) each(flat_view(joint_->metadata(first_value)), tag);
      tag += layout_->stages();
    }
  }

  void receive(Phase phase) {
    const std::size_t from = phase == Phase::Forward ? stage_ - 1 : stage_ + 1;
    writer_.move_to(phase);
    for_each_message(phase, from, [&](const MetaTensor& flat, Int tag) {
      const Value buffer = writer_.call_as(flat, JointWriter::empty_like(flat), {});
      const ops::Receive message{link_between(stage_, from, DeviceMesh(*layout_).pp),
                                 static_cast<Int>(from) % layout_->pp, tag};
      received_[flat.storage] = writer_.call(message, {buffer});
      // It takes over what was said of the storage.
      on_this_stage(stages_->first_value_in(flat.storage));
    });
  }

  void send(Phase phase) {
    const std::size_t to = phase == Phase::Forward ? stage_ + 1 : stage_ - 1;
    writer_.move_to(phase);
    for_each_message(phase, stage_, [&](const MetaTensor& flat, Int tag) {
      const Value whole = writer_.call(ops::AsStrided{{}, flat.sizes, flat.strides, 0},
                                       {on_this_stage(stages_->first_value_in(flat.storage))});
      writer_.call(
          ops::Send{link_between(stage_, to, DeviceMesh(*layout_).pp), static_cast<Int>(to) % layout_->pp, tag},
          {whole});
    });
  }

  // A value that another stage has made is a view of this one's copy of its storage.
  Operand on_this_stage(Value value) {
    GraphCopier& copier = writer_.copier();
    if (copier.has(value)) return copier[value];
    const MetaTensor tensor = joint_->metadata(value);
    const auto received = received_.find(tensor.storage);
    Operand base = received != received_.end() ? received->second : copier[stages_->first_value_in(tensor.storage)];
    if (const MetaTensor known = writer_.graph().metadata(base); known.dtype != tensor.dtype) {
      base = writer_.call(ops::AsStrided{{}, {known.storage_bytes / itemsize(known.dtype)}, {1}, 0}, {base});
      base = writer_.call(ops::ViewDType{{}, tensor.dtype}, {base});
    }
    const Value view =
        writer_.call_as(tensor, ops::AsStrided{{}, tensor.sizes, tensor.strides, tensor.storage_offset}, {base});
    copier.bind(value, view);
    return view;
  }

  void add_kernel(AnyNode kernel) {
    writer_.move_to(kernel.phase(), kernel.module());
    for (const Operand& operand : kernel.operands()) {
      if (operand.value()) on_this_stage(*operand.value());
    }
    writer_.copy(kernel);
    for (auto [term, end] = terms_.equal_range(kernel.id()); term != end; ++term) {
      const auto [trained, value] = term->second;
      const Value made = *writer_.copier()[value].value();
      const auto [sum, is_first] = gradients_.try_emplace(trained, made);
      if (!is_first) sum->second = writer_.call(ops::Add{}, {sum->second, made});
      renewed_.insert(joint_->metadata(value).storage);
    }
  }

  StageGraph finish() {
    AnyGraph& graph = writer_.graph();
    std::vector<StageGraph::Tie> ties;
    Int tag = std::ssize(stages_->crossings()) * layout_->stages();
    for (const Trained& one : stages_->trained()) {
      ++tag;
      if (!one.holders.contains(stage_) || one.terms.empty()) continue;
      const Value parameter = *writer_.copier()[Value{one.parameter}].value();
      const auto own = gradients_.find(&one);
      const Value gradient = own != gradients_.end() ? own->second : writer_.call(ops::ZerosLike{}, {parameter});
      graph.annotations().gradients.push_back({gradient, parameter.node});
      if (one.holders.size() > 1) ties.push_back({parameter.node, one.holders, tag});
    }
    writer_.carry_annotations(renewed_);
    if (!is_last()) graph.annotations().model_outputs.clear();
    graph.output(std::move(results_));
    return {std::move(graph), std::move(ties), writer_.take_landings()};
  }

  const AnyGraph* joint_;
  const KernelStages* stages_;
  std::size_t stage_;
  const Layout* layout_;
  JointWriter writer_;
  // The terms of gradients that each kernel of this stage makes.
  std::multimap<NodeId, std::pair<const Trained*, Value>> terms_;
  std::map<const Trained*, Value> gradients_;
  std::map<StorageId, Value> received_;
  std::set<StorageId> renewed_;
  std::vector<Operand> results_;
};

}  // namespace metafx::detail
