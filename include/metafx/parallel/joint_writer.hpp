#pragma once

#include <cstddef>
#include <metafx/ir/copy.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/factory.hpp>
#include <set>
#include <utility>
#include <vector>

namespace metafx::detail {

inline std::size_t index_of(StorageId storage) { return static_cast<std::size_t>(storage); }

inline bool is_in_backward(AnyNode kernel) {
  return kernel.phase() == Phase::Backward || kernel.phase() == Phase::Recompute;
}

// All of the storage that `tensor` is in.
inline MetaTensor flat_view(const MetaTensor& tensor) {
  MetaTensor flat = tensor.as_strided({tensor.storage_bytes / itemsize(tensor.dtype)}, {1}).with_grad(false);
  flat.storage_offset = 0;
  return flat;
}

// Makes a joint graph from some kernels of another, and from new ones between them.
class JointWriter {
 public:
  JointWriter(const AnyGraph& source, std::size_t likely_nodes)
      : source_(&source), copier_(source, graph_), landings_(source.id_limit(), NodeId::None) {
    graph_.reserve(likely_nodes);
  }
  JointWriter(const JointWriter&) = delete;
  JointWriter& operator=(const JointWriter&) = delete;
  ~JointWriter() = default;

  AnyGraph& graph() { return graph_; }
  GraphCopier& copier() { return copier_; }
  [[nodiscard]] NodeId latest() const { return latest_; }
  // By node of the source: the latest kernel that had been written when it was passed.
  std::vector<NodeId> take_landings() { return std::move(landings_); }

  // New kernels are in this phase and module.
  void move_to(Phase phase, std::string_view module = {}) {
    options_ = {.module = module, .mode = {.grad_enabled = false}, .phase = phase};
  }

  Value call(AnyOp op, std::vector<Operand> operands) {
    const Value result = graph_.call(CallFunction{}, std::move(op), std::move(operands), options_);
    latest_ = result.node;
    return result;
  }

  Value call_giving(const MetaTensor& result, AnyOp op, std::vector<Operand> operands) {
    latest_ = graph_.add(CallFunction{}, std::move(op), std::move(operands), std::vector{result}, options_);
    return {latest_};
  }

  // For a kernel that stands for a value of the source.
  Value call_as(const MetaTensor& original, AnyOp op, std::vector<Operand> operands) {
    return call_giving(copier_.moved(original), std::move(op), std::move(operands));
  }

  static ops::EmptyStrided empty_like(const MetaTensor& tensor) {
    return {{}, tensor.sizes, tensor.strides, tensor.dtype, Device::CPU};
  }

  // `value` with the dtype and strides of `like`, which is dense.
  Value laid_out(Value value, const MetaTensor& like) {
    const MetaTensor tensor = graph_.metadata(value);
    const bool has_strides = tensor.strides == like.strides || (tensor.is_contiguous() && like.is_contiguous());
    if (has_strides && tensor.dtype == like.dtype) return value;
    return call(ops::CopyInto{}, {call(empty_like(like), {}), value});
  }

  void copy(AnyNode node) {
    const NodeId id = copier_.copy(node);
    if (node.is_call()) latest_ = id;
  }

  void end(std::vector<Operand> results) { latest_ = graph_.output(std::move(results)); }

  // Everything for `node` has been written.
  void pass(AnyNode node) { landings_[to_index(node.id())] = latest_; }

  void hold(Value value) { graph_.annotations().holds.push_back({value, latest_}); }

  // Carries over when storages are freed and what they are for, except for those in `renewed`.
  void carry_annotations(const std::set<StorageId>& renewed) {
    const Annotations& from = source_->annotations();
    Annotations& to = graph_.annotations();
    const auto is_carried = [&](Value value) {
      return source_->contains(value.node) && copier_.has(value) && !renewed.contains(source_->metadata(value).storage);
    };
    const auto landing = [&](NodeId node) {
      const NodeId surviving = source_->surviving(node);
      return surviving != NodeId::None ? landings_[to_index(surviving)] : NodeId::None;
    };
    const auto copy_of = [&](Value value) { return *copier_[value].value(); };
    for (const auto& [value, until] : from.holds) {
      if (is_carried(value)) to.holds.push_back({copy_of(value), landing(until)});
    }
    for (const auto& [value, by] : from.saves) {
      if (is_carried(value)) to.saves.push_back({copy_of(value), by});
    }
    for (const Stay& stay : from.stays) {
      if (is_carried(stay.value))
        to.stays.push_back({copy_of(stay.value), stay.role, landing(stay.from), landing(stay.until)});
    }
    for (const NodeId waited : from.waits) to.waits.push_back(landing(waited));
    for (const Value output : from.model_outputs)
      to.model_outputs.push_back(is_carried(output) ? copy_of(output) : Value{});
  }

 private:
  const AnyGraph* source_;
  AnyGraph graph_;
  GraphCopier copier_;
  NodeOptions options_;
  NodeId latest_ = NodeId::None;
  std::vector<NodeId> landings_;
};

}  // namespace metafx::detail
