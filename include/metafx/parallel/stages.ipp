#pragma once

#ifdef METAFX_COMPILED
#include <metafx/parallel/stages.hpp>
#endif

#include <algorithm>
#include <cstddef>
#include <metafx/parallel/activation_offload.hpp>
#include <metafx/parallel/fully_sharded.hpp>
#include <metafx/parallel/replicas.hpp>
#include <metafx/parallel/stage_cutter.hpp>
#include <metafx/step/optimizer.hpp>
#include <metafx/support/compiled.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

// Adds to a stage what its data-parallel ranks exchange, the passes over its micro-batches, and the update.
class StageCompleter {
 public:
  StageCompleter(const StageGraph& stage, std::size_t number, const StepOptions& options)
      : stage_(&stage),
        number_(number),
        options_(options),
        gradients_(stage.graph.annotations().gradients),
        writer_(stage.graph, options) {
    std::ranges::stable_sort(gradients_, {}, [](const Gradient& gradient) { return gradient.value.node; });
  }

  StageProgram complete(const ModelBlocks& blocks) && {
    if (writer_.mesh().fsdp.size == 1) return write(Replicas(stage_->graph, gradients_, writer_));
    FullySharded sharded(stage_->graph, gradients_, blocks, options_, writer_);
    // The shards are the master weights.
    options_.master_weights = false;
    return write(std::move(sharded));
  }

 private:
  StageProgram write(auto data_parallel) {
    const AnyGraph& stage = stage_->graph;
    ActivationOffload offload(stage, options_.parallel, writer_);
    auto gradient = gradients_.begin();
    bool has_turned = false;
    for (const AnyNode node : stage.all_nodes()) {
      if (node.role()) data_parallel.add_source(node);
      if (!node.is_call()) continue;
      writer_.move_to(node.phase(), node.module());
      if (is_in_backward(node) && !std::exchange(has_turned, true)) data_parallel.begin_backward();
      offload.before(node);
      data_parallel.add_kernel(node);
      offload.after(node);
      for (; gradient != gradients_.end() && gradient->value.node <= node.id(); ++gradient)
        data_parallel.add_gradient(*gradient);
      writer_.pass(node);
    }
    writer_.move_to(has_turned ? Phase::Backward : Phase::Forward);
    std::vector<Gradient> reduced = data_parallel.end_backward();
    std::ranges::sort(reduced, {}, &Gradient::of);
    writer_.carry_annotations(data_parallel.renewed());

    AnyGraph& graph = writer_.graph();
    writer_.move_to(Phase::Optimizer);
    for (const StageGraph::Tie& tie : stage_->ties) add_up(tie, reduced);
    std::vector<Operand> results = writer_.copier()[stage.results()];
    for (const Gradient& one : reduced) results.emplace_back(one.value);
    graph.annotations().gradients = std::move(reduced);
    writer_.end(std::move(results));
    add_optimizer(graph, options_, options_.parallel.offload_optimizer);
    data_parallel.end_step();
    StageProgram program = finish();
    program.offloaded_bytes = offload.bytes();
    return program;
  }

  // Every holder adds the same terms in the same order, so that the copies stay equal.
  void add_up(const StageGraph::Tie& tie, const std::vector<Gradient>& gradients) {
    const std::string name = stage_->graph.node(tie.parameter).target();
    const auto name_of = [&](const Gradient& one) { return writer_.graph().node(one.of).target(); };
    const Value own = std::ranges::find(gradients, name, name_of)->value;
    const MetaTensor like = writer_.graph().metadata(own);
    const MeshAxis& pipeline = writer_.mesh().pp;
    const auto rank_of = [&](std::size_t stage) { return static_cast<Int>(stage) % pipeline.size; };
    const Value sent = writer_.call(ops::Clone{MemoryFormat::Contiguous}, {own});
    std::vector<Value> messages;
    for (const std::size_t other : tie.holders) {
      if (other == number_) continue;
      require<Error>(rank_of(other) != rank_of(number_), name,
                     " is in two stages of one rank, so they cannot be interleaved");
      messages.push_back(
          writer_.call(ops::Send{link_between(number_, other, pipeline), rank_of(other), tie.tag}, {sent}));
    }
    for (const std::size_t other : tie.holders) {
      Value term = sent;
      if (other != number_) {
        const Value buffer = writer_.call(JointWriter::empty_like(like.new_empty(like.sizes)), {});
        term = writer_.call(ops::Receive{link_between(number_, other, pipeline), rank_of(other), tie.tag}, {buffer});
      }
      if (other == *tie.holders.begin()) {
        writer_.call(ops::CopyInto{}, {own, term});
      } else {
        writer_.call(ops::InPlace<ops::Add>{}, {own, term});
      }
    }
    for (const Value message : messages) writer_.call(ops::Wait{}, {message});
    writer_.hold(sent);
  }

  StageProgram finish() {
    const std::vector<NodeId> within = writer_.take_landings();
    StageProgram program{std::move(writer_.graph()), writer_.take_repeats(), stage_->landings};
    for (NodeId& landing : program.landings) landing = landing != NodeId::None ? within[to_index(landing)] : landing;
    for (const StageGraph::Tie& tie : stage_->ties) {
      if (*tie.holders.begin() != number_) program.second_copies.push_back(stage_->graph.node(tie.parameter).target());
    }
    program.find_sections();
    return program;
  }

  const StageGraph* stage_;
  std::size_t number_;
  StepOptions options_;
  // In the order in which backward makes them.
  std::vector<Gradient> gradients_;
  StageWriter writer_;
};

METAFX_INLINE std::vector<StageProgram> stage_programs(StepView step, const StageChoice& choice) {
  const Layout layout = layout_of(*step.options);
  const ModelBlocks blocks(*step.forward);
  const StageAssignment assignment(*step.forward, blocks, to_index(layout.stages()));
  const KernelStages stages(*step.joint, assignment, choice.are_gradients_given);
  std::vector<StageProgram> programs;
  for (std::size_t stage = 0; stage < assignment.count(); ++stage) {
    if (choice.rank && static_cast<Int>(stage) % layout.pp != choice.rank) continue;
    const StageGraph cut = StageCutter(*step.joint, stages, stage, layout).cut();
    programs.push_back(StageCompleter(cut, stage, *step.options).complete(blocks));
    programs.back().blocks = assignment.blocks_of(stage);
  }
  return programs;
}

}  // namespace metafx::detail
