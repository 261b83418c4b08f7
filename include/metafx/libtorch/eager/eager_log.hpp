#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/libtorch/capture/kernel_log.hpp>
#include <metafx/libtorch/capture/save_tracker.hpp>
#include <metafx/libtorch/dataless/sparse.hpp>
#include <metafx/step/step.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// What is known of the use of one storage.
struct StorageLabel {
  Role role = Role::Input;
  // The parameters, buffers or inputs that are in it.
  std::vector<NamedTensor> tensors{};
  // That of the first kernel of this log that met it.
  std::optional<Phase> phase{};
};

// By storage id.
using StorageLabels = std::vector<StorageLabel>;

// The calls and kernels of a part of an eager program. Unlike a traced step it begins among tensors that are alive,
// which it brings into its graphs as it meets them, and some of which it frees.
class EagerLog {
 public:
  EagerLog(Ledger& ledger, StorageLabels carried)
      : ledger_(&ledger), labels_(std::move(carried)), carried_count_(ledger.size()) {
    annotations().is_eager = calls().annotations().is_eager = true;
  }
  EagerLog(const EagerLog&) = delete;
  EagerLog& operator=(const EagerLog&) = delete;
  ~EagerLog() = default;

  Annotations& annotations() { return kernels_.annotations(); }
  SaveTracker& saves() { return saves_; }
  AnyGraph& calls() { return calls_.graph(); }
  [[nodiscard]] std::size_t backward_passes() const { return backward_starts_.size(); }
  // Whether a kernel has renewed a cache that an earlier part left, as decoding a token does.
  [[nodiscard]] bool renews_cache() const {
    const auto is_gone = [&](StorageId id) { return !entry_of(id).alive; };
    return writes_cache_ || std::ranges::any_of(cache_reads_, is_gone);
  }

  void declare(std::string_view name, const at::Tensor& tensor, Role role, bool is_trained_part = false) {
    StorageLabel& label = label_of(storage_id(tensor));
    if (role == Role::Input && label.role != Role::Input) return;
    if (std::ranges::find(label.tensors, name, &NamedTensor::name) != label.tensors.end()) return;
    label.role = role;
    // A model that turns out to be part of another gives its tensors other names.
    std::erase_if(label.tensors,
                  [&](const NamedTensor& known) { return same_geometry(known.tensor, meta_of(tensor)); });
    label.tensors.push_back({std::string(name), traced_meta(tensor)});
    label.tensors.back().tensor.requires_grad |= is_trained_part;
  }

  // The storage has no name, as that of a parameter that FSDP has gathered.
  void set_role(StorageId storage, Role role) { label_of(storage).role = role; }

  bool is_input(const at::Tensor& tensor) { return label_of(storage_id(tensor)).role == Role::Input; }

  // The module that holds a parameter or buffer in the tensor's storage, or nothing.
  std::string_view owner_of(const at::Tensor& tensor) {
    const StorageLabel& label = label_of(storage_id(tensor));
    return label.role != Role::Input && !label.tensors.empty() ? before_last(label.tensors.front().name, ".") : "";
  }

  bool is_parameter(const at::Tensor& tensor) { return label_of(storage_id(tensor)).role == Role::Parameter; }

  [[nodiscard]] bool has_parameter_on_device() const {
    for (std::size_t id = 0; id < std::min(labels_.size(), ledger_->size()); ++id) {
      if (labels_[id].role == Role::Parameter && !(*ledger_)[id].is_on_host) return true;
    }
    return false;
  }

  // Inputs come first in the graph of calls, read or not.
  void add_input(const at::Tensor& tensor) {
    if (is_input(tensor)) add_attributes(tensor);
  }

  // `proceed` is given the id of the call's node.
  NodeId add_call(const DispatchedCall& call, c10::function_ref<void(NodeId)> proceed, const NodeOptions& options) {
    BoundCall bound = bind_call(call.facts.arguments, call.schema, call.arguments());
    std::vector<Operand> operands = operands_of(
        std::exchange(bound.operands, {}), [&](const at::Tensor& tensor) { return call_operand(tensor, options); });
    const auto id = static_cast<NodeId>(calls().id_limit());
    proceed(id);
    return calls_.add(CallFunction{}, std::move(bound.op), std::move(operands), tensors_among(call.results()), options);
  }

  void add_kernel(BoundCall call, const Tensors& results, const NodeOptions& options) {
    const std::uint32_t writes = call.op.is_typed() ? call.op.effects().writes : 0;
    for (std::size_t position = 0; position < call.operands.size(); ++position) {
      const at::Tensor& operand = call.operands[position].tensor;
      if (!is_dataless(operand)) continue;
      add_placeholders(operand, options.phase);
      if (options.phase == Phase::Forward && !at::GradMode::is_enabled())
        note_cache_use(operand, position == 0 && (writes & 1U) != 0);
    }
    // Beam search reorders the cache between two passes.
    const bool copies_cache = options.phase == Phase::Loss && !call.operands.empty() &&
                              label_of(storage_id(call.operands[0].tensor)).role == Role::Cache;
    for (const at::Tensor& result : results) {
      // A collective may fill a tensor that it does not read.
      if (static_cast<std::size_t>(storage_id(result)) < carried_count_) add_placeholders(result, options.phase);
      StorageLabel& label = label_of(storage_id(result));
      if (label.phase) continue;
      label.phase = options.phase;
      if (copies_cache && result.defined() && could_be_cache(meta_of(result))) label.role = Role::Cache;
    }
    const bool in_backward = options.phase == Phase::Backward || options.phase == Phase::Recompute;
    if (in_backward && !in_backward_) backward_starts_.push_back(static_cast<NodeId>(kernels_.graph().id_limit()));
    in_backward_ = in_backward;
    kernels_.add_kernel(std::move(call), results, options);
  }

  // The host waits for the latest kernel.
  void note_wait() { annotations().waits.push_back(ledger_->latest_kernel()); }

  // The model has returned these.
  void set_outputs(std::span<const at::Tensor> outputs, const NodeOptions& options) {
    outputs_.clear();
    annotations().model_outputs.clear();
    for (const at::Tensor& output : outputs) {
      if (!is_dataless(output)) continue;
      outputs_.push_back(call_operand(output, {}));
      annotations().model_outputs.push_back(value_of(output, options));
    }
  }

  // What was made from storage `first` on and is still alive, besides `output`, may be kept for the next pass.
  void mark_cache(std::size_t first, const at::Tensor& output) {
    for (std::size_t index = first; index < ledger_->size(); ++index) {
      const auto id = static_cast<StorageId>(index);
      const std::optional<Value> value = kernels_.first_value_in(id);
      if (!entry_of(id).alive || !value || id == storage_id(output) || !label_of(id).tensors.empty()) continue;
      if (could_be_cache(kernels_.graph().metadata(*value))) label_of(id).role = Role::Cache;
    }
  }

  [[nodiscard]] Int cache_bytes() const {
    Int bytes = 0;
    for (std::size_t id = 0; id < std::min(labels_.size(), ledger_->size()); ++id) {
      if ((*ledger_)[id].alive && labels_[id].role == Role::Cache) bytes += (*ledger_)[id].bytes;
    }
    return bytes;
  }

  void note_gradient(const at::Tensor& of, Tensors& results, const NodeOptions& options) {
    const NodeId source = value_of(of.tensor_data(), options).node;
    if (of.grad().is_sparse()) {
      const at::SparseTensorImpl& rows = parts_of(of.grad());
      results.insert(results.end(), {rows.values(), rows.indices()});
      annotations().gradients.push_back(
          {value_of(rows.values(), options), source_of(of, source), value_of(rows.indices(), options)});
    } else {
      results.push_back(of.grad());
      annotations().gradients.push_back({value_of(of.grad(), options), source_of(of, source)});
    }
  }

  // Ends both graphs. The joint graph returns `results`.
  AnyStep finish(std::span<const at::Tensor> results, const StepOptions& options) {
    for (std::size_t index = 1; index < ledger_->size(); ++index) add_idle_storage(static_cast<StorageId>(index));
    for (const at::Tensor& result : results) add_placeholders(result, Phase::Forward);
    settle_saves();
    for (std::size_t index = 1; index < ledger_->size(); ++index) note_stay(static_cast<StorageId>(index));
    calls().output(std::move(outputs_));
    note_unread_parameters();
    AnyGraph joint = kernels_.finish(results, {.mode = {.grad_enabled = false}});
    return {std::move(calls()), std::move(joint), options};
  }

  // After `finish`: the labels for the log that comes next. The ledger begins again.
  StorageLabels hand_over() {
    StorageLabels carried;
    for (const StorageId former : ledger_->begin_again()) {
      StorageLabel& label = carried.emplace_back(std::move(label_of(former)));
      label.phase.reset();
      for (NamedTensor& each : label.tensors) each.tensor.storage = static_cast<StorageId>(carried.size() - 1);
    }
    return carried;
  }

 private:
  static bool could_be_cache(const MetaTensor& tensor) { return tensor.dim() >= 3 && is_floating_point(tensor.dtype); }

  [[nodiscard]] const Ledger::Entry& entry_of(StorageId id) const { return (*ledger_)[static_cast<std::size_t>(id)]; }

  StorageLabel& label_of(StorageId id) {
    const auto index = static_cast<std::size_t>(id);
    if (index >= labels_.size()) labels_.resize(2 * (index + 1));
    return labels_[index];
  }

  [[nodiscard]] MetaTensor placed(MetaTensor tensor) const {
    tensor.storage_bytes = entry_of(tensor.storage).is_on_host ? 0 : entry_of(tensor.storage).bytes;
    return tensor;
  }

  void add_declared(StorageId id) {
    const StorageLabel& label = label_of(id);
    for (const auto& [name, tensor] : label.tensors) {
      if (label.role == Role::Input) {
        calls_.add_source(Placeholder{name}, placed(tensor));
      } else {
        calls_.add_source(GetAttr{name, label.role}, placed(tensor), {.module = before_last(name, ".")});
      }
    }
  }

  void add_attributes(const at::Tensor& tensor) {
    const StorageId id = storage_id(tensor);
    if (id == StorageId::New || calls_.first_value_in(id)) return;
    if (label_of(id).tensors.empty()) calls_.add_source(GetAttr{"tensor", Role::Constant}, traced_meta(tensor));
    add_declared(id);
  }

  Operand call_operand(const at::Tensor& tensor, const NodeOptions& options) {
    if (!is_dataless(tensor)) return {};
    add_attributes(tensor);
    return calls_.operand_for(tensor, options);
  }

  Value value_of(const at::Tensor& tensor, const NodeOptions& options) {
    add_placeholders(tensor, options.phase);
    return kernels_.value_of(tensor, options);
  }

  // The placeholder of a weight, though kernels have made views of it that look the same.
  NodeId source_of(const at::Tensor& weight, NodeId otherwise) {
    const std::optional<Value> first = kernels_.first_value_in(storage_id(weight));
    const AnyGraph& joint = kernels_.graph();
    for (NodeId id = first->node; id != NodeId::None && joint.node(id).is<Placeholder>(); id = joint.node(id).next()) {
      const MetaTensor& source = joint.node(id).output();
      if (source.storage == storage_id(weight) && same_geometry(source, meta_of(weight))) return id;
    }
    return otherwise;
  }

  void add_placeholders(const at::Tensor& tensor, Phase phase) {
    const StorageId id = storage_id(tensor);
    if (id == StorageId::New || kernels_.first_value_in(id)) return;
    add_placeholders(traced_meta(tensor));
    if (static_cast<std::size_t>(id) >= carried_count_) label_of(id).phase = phase;
  }

  void add_placeholders(const MetaTensor& contents) {
    const StorageLabel& label = label_of(contents.storage);
    if (label.tensors.empty()) kernels_.add_source(name_of(label.role), contents, label.role);
    for (const auto& [name, tensor] : label.tensors) kernels_.add_source(name, placed(tensor), label.role);
  }

  // A storage that no kernel touches takes memory all the same.
  void add_idle_storage(StorageId id) {
    const Ledger::Entry& entry = entry_of(id);
    if (label_of(id).role == Role::Parameter && !calls_.first_value_in(id)) add_declared(id);
    const bool saw_no_kernel = !entry.alive && entry.freed_after == entry.made_after;
    if (entry.is_on_host || entry.bytes == 0 || saw_no_kernel || kernels_.first_value_in(id)) return;
    MetaTensor bytes = meta({entry.bytes}, DType::UInt8);
    bytes.storage = id;
    add_placeholders(bytes);
  }

  // A call may take a parameter only for its dtype, and a custom backward may be the only reader of one.
  void note_unread_parameters() {
    const AnyGraph& joint = kernels_.graph();
    for (const AnyNode source : placeholders(joint)) {
      const auto is_in_step = [&](Use use) { return joint.node(use.user).phase() != Phase::Optimizer; };
      if (source.role() == Role::Parameter && std::ranges::none_of(source.uses(), is_in_step))
        calls().annotations().unread_parameters.push_back({source.target(), source.output()});
    }
  }

  void note_cache_use(const at::Tensor& operand, bool is_written) {
    const StorageId id = storage_id(operand);
    if (static_cast<std::size_t>(id) >= carried_count_) return;
    StorageLabel& label = label_of(id);
    // A cache of a fixed size is there before the first pass.
    if (is_written && label.role != Role::Parameter && could_be_cache(meta_of(operand))) {
      label.role = Role::Cache;
      writes_cache_ = true;
    }
    if (label.role == Role::Cache) cache_reads_.push_back(id);
  }

  [[nodiscard]] bool is_in_backward(NodeId kernel) {
    if (kernel == NodeId::None) return false;
    const Phase phase = kernels_.graph().node(kernel).phase();
    return phase == Phase::Backward || phase == Phase::Recompute;
  }

  // A saved-tensor hook may drop what looked like a save, and no probe sees what a custom function saves.
  void settle_saves() {
    const AnyGraph& joint = kernels_.graph();
    std::erase_if(annotations().saves, [&](const Save& save) {
      const Ledger::Entry& entry = entry_of(joint.metadata(save.value).storage);
      const auto backward = std::ranges::upper_bound(backward_starts_, save.value.node);
      return !entry.alive && (backward == backward_starts_.end() || entry.freed_after < *backward);
    });
    for (std::size_t index = carried_count_; index < ledger_->size(); ++index) {
      const auto id = static_cast<StorageId>(index);
      const Ledger::Entry& entry = entry_of(id);
      const bool is_activation = label_of(id).phase == Phase::Forward || label_of(id).phase == Phase::Loss;
      if (entry.alive || !is_activation || !is_in_backward(entry.freed_after)) continue;
      // The program itself may free a tensor right after the last kernel of backward.
      if (is_in_backward(joint.node(entry.freed_after).next())) saves_.note_if_new(id);
    }
  }

  void note_stay(StorageId id) {
    const std::optional<Value> value = kernels_.first_value_in(id);
    if (!value) return;
    const Ledger::Entry& entry = entry_of(id);
    StorageLabel& label = label_of(id);
    if (label.role == Role::Input && label.tensors.empty()) {
      if (label.phase == Phase::Backward && (entry.alive || !is_in_backward(entry.freed_after)))
        label.role = Role::Gradient;
      if (label.phase == Phase::Optimizer && entry.alive) label.role = Role::OptimizerState;
    }
    Stay stay{*value, label.role};
    if (kernels_.graph().node(value->node).is<Placeholder>()) {
      if (label.tensors.empty()) stay.from = entry.made_after;
      if (!entry.alive) stay.until = entry.freed_after;
    } else if (label.role == Role::Input && label.tensors.empty()) {
      return;
    }
    annotations().stays.push_back(stay);
  }

  Ledger* ledger_;
  StorageLabels labels_;
  // The storages with lower ids were there at the start.
  std::size_t carried_count_;
  GraphBuilder calls_;
  KernelLog kernels_{*ledger_};
  SaveTracker saves_{kernels_, *ledger_};
  std::vector<Operand> outputs_;
  // The first kernel of each.
  std::vector<NodeId> backward_starts_;
  std::vector<StorageId> cache_reads_;
  bool in_backward_ = false;
  bool writes_cache_ = false;
};

}  // namespace metafx::detail
