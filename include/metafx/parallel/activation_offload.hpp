#pragma once

// Offload as torchtune's `OffloadActivations` does it. What forward saves is copied to the host on a stream of its own,
// and is freed a few copies later. Backward copies it back on that stream, which can run ahead as far as the host does.

#include <cstddef>
#include <deque>
#include <map>
#include <metafx/device/host_memory.hpp>
#include <metafx/parallel/stage_writer.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

class ActivationOffload {
 public:
  ActivationOffload(const AnyGraph& stage, const Layout& layout, StageWriter& writer)
      : stage_(&stage), writer_(&writer) {
    if (layout.offload_activations) choose();
  }

  // It is called before each kernel of the stage is written, and `after` afterwards.
  void before(AnyNode kernel) {
    if (!is_in_backward(kernel)) return;
    free_down_to(0);
    for (const Operand& operand : kernel.operands()) {
      Moved* moved = moved_storage_of(operand);
      if (moved == nullptr || is_in_backward(stage_->node(operand.value()->node))) continue;
      if (moved->fetched == Value{}) fetch(*moved);
      view_again(*moved, *operand.value());
    }
  }

  void after(AnyNode kernel) {
    for (auto [next, end] = by_last_use_.equal_range(kernel.id()); next != end; ++next) {
      Moved& moved = *next->second;
      const MetaTensor flat = flat_view(stage_->metadata(moved.first));
      const Value source =
          writer_->call(ops::AsStrided{{}, flat.sizes, flat.strides, 0}, {writer_->copier()[moved.first]});
      writer_->on_stream(copy_stream,
                         [&] { moved.on_host = writer_->call_giving(on_host(flat), ops::ToCopy{}, {source}); });
      leaving_.emplace_back(source, moved.on_host);
      bytes_ += flat.storage_bytes;
      free_down_to(most_leaving);
    }
  }

  // What one pass puts on the host.
  [[nodiscard]] Int bytes() const { return bytes_; }

 private:
  static constexpr int copy_stream = 3;
  static constexpr std::size_t most_leaving = 5;
  static constexpr Int least_bytes = 1024;

  struct Moved {
    Value first;
    NodeId last_forward_use;
    bool is_read_later = false;
    bool may_move = true;
    Value on_host{};
    Value fetched{};
  };

  Moved* moved_storage_of(const Operand& operand) {
    const auto found =
        moved_.empty() || !operand.value() ? moved_.end() : moved_.find(stage_->metadata(operand).storage);
    return found != moved_.end() ? &found->second : nullptr;
  }

  // What the loss saves is needed again at once.
  void choose() {
    for (const auto& [value, by] : stage_->annotations().saves) {
      const MetaTensor tensor = stage_->metadata(value);
      if (by != NodeId::None && stage_->node(value.node).is_call() && tensor.storage_bytes >= least_bytes)
        moved_.try_emplace(tensor.storage, Moved{value, value.node});
    }
    for (const AnyNode node : stage_->all_nodes()) {
      for (std::size_t place = 0; place < node.operands().size(); ++place) {
        Moved* moved = moved_storage_of(node.operands()[place]);
        if (moved == nullptr) continue;
        const bool has_its_dtype =
            stage_->metadata(node.operands()[place]).dtype == stage_->metadata(moved->first).dtype;
        if (node.is<Output>() || !has_its_dtype || (is_in_backward(node) && writes_operand(node, place)))
          moved->may_move = false;
        if (is_in_backward(node)) {
          moved->is_read_later = true;
        } else {
          moved->last_forward_use = node.id();
        }
      }
    }
    std::erase_if(moved_, [](const auto& entry) { return !entry.second.may_move || !entry.second.is_read_later; });
    for (auto& [storage, moved] : moved_) by_last_use_.emplace(moved.last_forward_use, &moved);
  }

  void free_down_to(std::size_t count) {
    for (; leaving_.size() > count; leaving_.pop_front()) {
      const auto [source, copy] = leaving_.front();
      writer_->call(ops::Wait{}, {copy});
      writer_->hold(source);
      writer_->graph().annotations().saves.push_back({source});
    }
  }

  // What was said of the storage now holds for the copy.
  void fetch(Moved& moved) {
    const MetaTensor tensor = stage_->metadata(moved.first);
    const Value buffer = writer_->call(JointWriter::empty_like(flat_view(tensor)), {});
    writer_->on_stream(copy_stream, [&] { moved.fetched = writer_->call(ops::CopyInto{}, {buffer, moved.on_host}); });
    writer_->copier().bind(tensor.storage, writer_->graph().metadata(buffer).storage);
    view_again(moved, moved.first);
  }

  void view_again(const Moved& moved, Value value) {
    const MetaTensor tensor = stage_->metadata(value);
    const ops::AsStrided view{{}, tensor.sizes, tensor.strides, tensor.storage_offset};
    writer_->copier().bind(value, writer_->call_as(tensor, view, {moved.fetched}));
  }

  const AnyGraph* stage_;
  StageWriter* writer_;
  std::map<StorageId, Moved> moved_;
  std::multimap<NodeId, Moved*> by_last_use_;
  // The tensors whose copies may be under way, each with its copy.
  std::deque<std::pair<Value, Value>> leaving_;
  Int bytes_ = 0;
};

}  // namespace metafx::detail
