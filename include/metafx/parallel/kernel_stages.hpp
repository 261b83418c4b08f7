#pragma once

// Where each kernel and storage of a joint graph goes in a pipeline. What adds to earlier gradients or updates the
// parameters goes nowhere: each stage gets its own.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/ir/node_table.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/parallel/joint_writer.hpp>
#include <metafx/parallel/stage_assignment.hpp>
#include <optional>
#include <set>
#include <vector>

namespace metafx::detail {

class KernelStages {
 public:
  // A parameter with the values whose sum is its gradient in one pass.
  struct Trained {
    NodeId parameter;
    std::vector<Value> terms{};
    // The stages that have a copy of it.
    std::set<std::size_t> holders{};
  };

  // A storage that stages hand on, forwards or backwards.
  struct Crossing {
    Value first_value;
    std::size_t from;
    std::size_t to;
  };

  // With `are_gradients_given`, backward starts from placeholders.
  KernelStages(const AnyGraph& joint, const StageAssignment& assignment, bool are_gradients_given)
      : joint_(&joint), last_(assignment.count() - 1), stages_(joint), storages_(joint.storage_limit()) {
    place_kernels(assignment, are_gradients_given);
    note_readers();
    find_gradients();
    // Only now is it known which kernels are left out.
    for (Storage& storage : storages_) storage = {.first_value = storage.first_value, .is_source = storage.is_source};
    note_readers();
    for (Trained& one : trained_) {
      std::set<std::size_t>& readers = storage_of({one.parameter}).readers;
      for (const Value term : one.terms) readers.insert(*stage_of(joint.node(term.node)));
      one.holders = readers;
    }
    find_crossings();
  }

  // Nothing for a node that is left out, and for most placeholders.
  [[nodiscard]] std::optional<std::size_t> stage_of(AnyNode node) const { return stages_[node]; }

  // What no kernel reads is on the first stage.
  [[nodiscard]] bool has_source(std::size_t stage, AnyNode source) const {
    if (stage_of(source)) return stage_of(source) == stage;
    const std::set<std::size_t>& readers = storages_[index_of(source.output().storage)].readers;
    if (!readers.empty()) return readers.contains(stage);
    return stage == 0 && source.role() != Role::OptimizerState && source.role() != Role::Gradient;
  }

  [[nodiscard]] Value first_value_in(StorageId storage) const { return storages_[index_of(storage)].first_value; }
  [[nodiscard]] const std::vector<Trained>& trained() const { return trained_; }
  [[nodiscard]] const std::vector<Crossing>& crossings() const { return crossings_; }
  // The loss, or the outputs of inference.
  [[nodiscard]] std::vector<Value> forward_results() const {
    std::vector<Value> results;
    for (const Operand& result : joint_->results()) {
      if (result.value() && !is_in_backward(joint_->node(result.value()->node))) results.push_back(*result.value());
    }
    return results;
  }

 private:
  struct Storage {
    Value first_value{};
    // The first and the last stage that read it. Of a placeholder's, `readers` has them all.
    std::size_t lowest = SIZE_MAX;
    std::size_t highest = 0;
    bool is_source = false;
    std::set<std::size_t> readers{};

    void add_reader(std::size_t stage) {
      lowest = std::min(lowest, stage);
      highest = std::max(highest, stage);
      if (is_source) readers.insert(stage);
    }
  };

  Storage& storage_of(Value value) { return storages_[index_of(joint_->node(value.node).output(value.index).storage)]; }

  // A kernel without a cause is the loss, or goes with the kernel before it.
  void place_kernels(const StageAssignment& assignment, bool are_gradients_given) {
    std::size_t stage = 0;
    for (const AnyNode node : joint_->all_nodes()) {
      for (std::uint32_t index = 0; index < node.outputs().size(); ++index) {
        if (!node.output(index).defined()) continue;
        Storage& storage = storage_of(node.value(index));
        if (storage.first_value == Value{}) storage = {.first_value = node.value(index), .is_source = !node.is_call()};
      }
      if (are_gradients_given && node.role() == Role::Gradient) stages_[node] = last_;
      if (!node.is_call() || node.phase() == Phase::Optimizer) continue;
      if (node.origin() != NodeId::None) stage = assignment.stage_of(node.origin());
      stages_[node] = stage = node.phase() == Phase::Loss ? last_ : stage;
    }
  }

  void note_readers() {
    for (const AnyNode node : joint_->all_nodes()) {
      for (const Operand& operand : node.operands()) {
        if (operand.value() && stages_[node]) storage_of(*operand.value()).add_reader(*stages_[node]);
      }
    }
    for (const Value result : forward_results()) storage_of(result).add_reader(last_);
    for (const Value output : joint_->annotations().model_outputs) storage_of(output).add_reader(last_);
  }

  // A tied parameter has several placeholders, and may get a gradient through each.
  void find_gradients() {
    std::map<std::pair<StorageId, Int>, std::size_t> positions;
    for (const auto& [gradient, of, indices] : joint_->annotations().gradients) {
      const AnyNode source = joint_->node(of);
      const bool is_parameter = source.role() == Role::Parameter;
      require<Error>(!is_parameter || indices == Value{}, source.target(),
                     " has a sparse gradient, which cannot be divided among ranks or micro-batches");
      if (!is_parameter) continue;
      const auto [found, is_new] =
          positions.try_emplace({source.output().storage, source.output().storage_offset}, trained_.size());
      if (is_new) trained_.push_back({of});
      add_terms(gradient, storage_of(source.value()).readers.size() > 1, trained_[found->second].terms);
    }
  }

  [[nodiscard]] bool is_earlier_gradient(const Operand& operand) {
    const AnyNode maker = joint_->node(storage_of(*operand.value()).first_value.node);
    return maker.role() == Role::Gradient && !stage_of(maker);
  }

  // The stages that share a parameter each add up their own terms.
  void add_terms(Value gradient, bool is_shared, std::vector<Value>& terms) {
    const AnyNode kernel = joint_->node(gradient.node);
    if (!kernel.is_call() && is_earlier_gradient(gradient)) return;
    const auto is_term = [&](const Operand& operand) {
      return operand.value() && joint_->metadata(operand).sizes == kernel.output().sizes;
    };
    const bool adds = (kernel.op() == ops::Add{} || kernel.op() == ops::InPlace<ops::Add>{}) &&
                      std::ranges::all_of(kernel.operands(), is_term);
    const bool hands_on = kernel.is<ops::Detach>() || kernel.is<ops::Clone>();
    const auto is_read_further = [&](Use use) { return stage_of(joint_->node(use.user)).has_value(); };
    if (!(adds && is_earlier_gradient(kernel.operands()[0])) &&
        !(is_shared && (adds || hands_on) && std::ranges::none_of(kernel.uses(), is_read_further)))
      return terms.push_back(gradient);
    stages_[kernel].reset();
    for (const Operand& operand : kernel.operands()) add_terms(*operand.value(), is_shared, terms);
  }

  void find_crossings() {
    for (const auto& [first_value, lowest, highest, is_source, readers] : storages_) {
      if (lowest > highest) continue;
      const AnyNode maker = joint_->node(first_value.node);
      const std::optional<std::size_t> home = stage_of(maker);
      if (!home) continue;
      const bool goes_back = is_in_backward(maker) || maker.role();
      require<Error>(goes_back ? highest <= *home : lowest >= *home, maker.place(),
                     ": a stage needs its result out of turn, as it does where a checkpoint spans two stages");
      if (const std::size_t end = goes_back ? lowest : highest; end != *home)
        crossings_.push_back({first_value, *home, end});
    }
  }

  const AnyGraph* joint_;
  std::size_t last_;
  NodeTable<std::optional<std::size_t>> stages_;
  std::vector<Storage> storages_;
  std::vector<Trained> trained_;
  std::vector<Crossing> crossings_;
};

}  // namespace metafx::detail
