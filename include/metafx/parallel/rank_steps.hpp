#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/device/host_memory.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/parallel/pipeline_time.hpp>
#include <metafx/parallel/rank_memory.hpp>
#include <metafx/parallel/stages.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// What the ranks run in one step. Those at one place of a pipeline are alike, and are looked at once. The step must
// outlive it.
class RankSteps {
 public:
  // With `only_rank`, only the memory of that one may be asked for.
  explicit RankSteps(StepView step, std::optional<Int> only_rank = {}) : step_(step) {
    if (!is_divided(*step.options)) return;
    stages_.resize(to_index(step.options->parallel.stages()));
    for (auto stage = to_index(only_rank.value_or(0)); StageProgram& program : stage_programs(step, {only_rank})) {
      stages_[stage] = std::move(program);
      stage += only_rank ? to_index(count()) : 1;
    }
  }

  [[nodiscard]] Int count() const { return step_.options->parallel.pp; }
  // It is empty if a rank runs just the joint graph.
  [[nodiscard]] std::span<const StageProgram> stages() const { return stages_; }

  // It points into this.
  [[nodiscard]] MemoryUse memory(Int rank) const {
    if (stages_.empty()) return memory_use(*step_.joint, step_.options->device);
    return RankMemory::of(stages_, rank, *step_.options);
  }

  // What a rank has offloaded, at the most.
  [[nodiscard]] Int host_bytes(Int rank) const {
    Int state = 0;
    Int of_a_pass = 0;
    for (auto stage = to_index(rank); stage < stages_.size(); stage += to_index(count())) {
      of_a_pass = std::max(of_a_pass, stages_[stage].offloaded_bytes);
      for (const AnyNode source : placeholders(stages_[stage].graph)) {
        if (source.role() == Role::OptimizerState && is_on_host(source.output())) state += source.output().nbytes();
      }
    }
    return state + (of_a_pass * in_flight_of(step_.options->parallel, rank, passes_of(*step_.options)));
  }

  [[nodiscard]] std::vector<RankTime> times(const KernelSeconds& seconds_of) const {
    if (!stages_.empty()) return PipelineTime::of(stages_, *step_.options, seconds_of);
    return {{schedule_of(*step_.joint, *step_.options, seconds_of).run()}};
  }

  // `each` is given every kernel of a rank with its graph, and how often it runs in the step.
  void for_each_kernel(Int rank, const auto& each) const {
    const auto visit = [&](const AnyGraph& graph, const auto& runs_once) {
      for (const AnyNode node : graph.nodes()) {
        if (node.is_call())
          each(graph, node, node.phase() == Phase::Optimizer || runs_once(node) ? 1 : passes_of(*step_.options));
      }
    };
    if (stages_.empty()) return visit(*step_.joint, [](AnyNode /*node*/) { return false; });
    for (auto stage = to_index(rank); stage < stages_.size(); stage += to_index(count()))
      visit(stages_[stage].graph,
            [&](AnyNode node) { return stages_[stage].repeats[to_index(node.id())] != Repeat::Always; });
  }

 private:
  StepView step_;
  std::vector<StageProgram> stages_;
};

// For a planner, by position in the joint graph: the most that a rank has alive there with its scratch space, in the
// last pass. There must be no pipeline.
inline std::vector<Int> allocated_by_position(StepView step) {
  const RankSteps steps(step);
  const MemoryUse use = steps.memory(0);
  std::vector<Int> of_rank = use.with_scratch(use.live_bytes());
  if (steps.stages().empty()) return of_rank;
  const StageProgram& stage = steps.stages().front();
  const std::span last_pass = std::span(of_rank).last(stage.order.size() - stage.start_of(Section::Forward));
  std::vector<Int> allocated;
  std::size_t next = 0;
  for (const AnyNode node : step.joint->all_nodes()) {
    const bool is_update = node.phase() == Phase::Optimizer || node.is<Output>();
    const NodeId landing = is_update ? stage.order.back() : stage.landings[to_index(node.id())];
    Int most = allocated.empty() ? of_rank.front() : allocated.back();
    const auto has_landed = [&] {
      return next > 0 && stage.order[stage.start_of(Section::Forward) + next - 1] == landing;
    };
    if (landing != NodeId::None && !has_landed()) most = 0;
    while (landing != NodeId::None && !has_landed()) most = std::max(most, last_pass[next++]);
    allocated.push_back(most);
  }
  return allocated;
}

}  // namespace metafx::detail
