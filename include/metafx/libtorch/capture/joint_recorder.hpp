#pragma once

// Records the kernels of one step, with what autograd saves and when each storage is freed.

#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/capture/graph_builder.hpp>
#include <metafx/libtorch/capture/loss.hpp>
#include <metafx/libtorch/capture/save_probe.hpp>
#include <metafx/libtorch/capture/stand_in.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/step/optimizer.hpp>
#include <metafx/step/step.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// The gradients of the outputs from which backward starts, when the loss is computed elsewhere.
struct OutputGradients {
  // One for each output that needs a gradient, and undefined if it gets none. By default they are as `likely_loss`
  // gives them.
  std::optional<std::vector<MetaTensor>> layouts{};
  Loss likely_loss = Loss::Sum;
  // Filled in, for each output.
  std::vector<char> needs_gradient{};

  static MetaTensor layout_of(const MetaTensor& tensor) {
    return {.sizes = tensor.sizes,
            .strides = tensor.strides,
            .storage_offset = tensor.storage_offset,
            .dtype = tensor.dtype};
  }
};

class JointRecorder : public SessionListener {
 public:
  JointRecorder(const OpTable& table, const StepOptions& options)
      : options_(options), grad_mode_(!options.inference), session_(table, this, options.device) {
    check_options(options);
    if (options.autocast) autocast_.emplace(at::kCPU, *options.autocast);
  }

  // The step then has no loss, and its graph has a placeholder for each of these gradients.
  void start_backward_from(OutputGradients* gradients) { output_gradients_ = gradients; }

  // The tensors that operators made for themselves, by placeholder.
  std::map<NodeId, at::Tensor> take_constants() { return std::move(constants_); }

  [[nodiscard]] Phase phase() const { return phase_; }

  // Makes a tensor that is there before the step, on `storage` if one is given.
  at::Tensor make_source(std::string_view name, const MetaTensor& meta, Role role, NodeId origin,
                         c10::Storage storage = {}) {
    at::Tensor tensor = make_leaf(meta, session_.ledger(), std::move(storage));
    // Made at the first use, the accumulator's reference to the tensor would look like a save.
    if (tensor.requires_grad()) accumulators_.push_back(torch::autograd::impl::gradient_edge(tensor));
    add_source(name, tensor, role, origin);
    return tensor;
  }

  // The calls from now on come from this node of the forward graph.
  void set_origin(NodeId origin) {
    if (phase_ == Phase::Forward) origin_ = origin;
  }

  // Runs the rest of the step, and returns its graph. Nothing else may hold `outputs`, or they would live on.
  AnyGraph finish(std::vector<at::Tensor> outputs, const AnyGraph& forward) {
    phase_ = Phase::Loss;
    origin_ = NodeId::None;
    for (const at::Tensor& output : outputs) {
      if (output.defined()) annotations().model_outputs.push_back(value_of(output));
    }
    const std::vector<at::Tensor> results = options_.inference ? std::move(outputs) : train(std::move(outputs));
    end_autocast();
    std::vector<Operand> operands;
    operands.reserve(results.size());
    for (const at::Tensor& result : results) operands.push_back(builder_.operand_for(result, node_options()));
    AnyGraph& joint = builder_.graph();
    note_holds(joint.output(std::move(operands)));
    for (const AnyNode kernel : joint.nodes()) {
      if (forward.contains(kernel.origin())) joint.set_module(kernel.id(), forward.node(kernel.origin()).module());
    }
    add_optimizer(joint, options_);
    return std::move(joint);
  }

  void on_twin(const at::Tensor& original, const at::Tensor& twin) override {
    add_source("constant", twin, Role::Constant, NodeId::None);
    constants_.emplace(sources_.back().node, original);
  }

  void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) override {
    if (call.facts.peculiarity == Peculiarity::Recurrent && options_.device.kind == Device::CUDA) {
      add_once(annotations().assumptions,
               concat(short_name(call.schema), " runs as on the CPU: cuDNN has the same FLOPs, but other memory."));
    }
    const auto run = [&] { phase_ == Phase::Forward && !options_.inference ? watch_saves(call, proceed) : proceed(); };
    call.is_outermost ? with_origin(run) : run();
  }

  // Some of LibTorch's derivatives look for zeros or NaNs, and have a slower formula for them.
  bool assumes_ordinary_data(Peculiarity question) override {
    const auto derivative = phase_ == Phase::Backward ? torch::autograd::get_current_node() : nullptr;
    if (!derivative) {
      if (question == Peculiarity::Equality)
        add_once(annotations().assumptions, "Distinct tensors that equal() compares have different data.");
      return question == Peculiarity::Equality;
    }
    constexpr std::array looking{"ProdBackward",   "CumprodBackward",   "MaxBackward",           "MinBackward",
                                 "MedianBackward", "NanmedianBackward", "ScatterReduceBackward", "IndexReduceBackward"};
    const std::string name = derivative->name();
    if (question != Peculiarity::Equality &&
        std::ranges::none_of(looking, [&](const char* stem) { return name.starts_with(stem); }))
      return false;
    add_once(annotations().assumptions, name + " looks at the data, and finds no zero, NaN or other special case.");
    add_once(annotations().lost_gradients, name + " depends on data");
    return true;
  }

  // Makes a call that has no rule. `results` are the metadata of its results.
  std::vector<at::Tensor> stand_in(BoundCall call, MetaTensors results) {
    add_once(annotations().lost_gradients, call.op.name() + " has no rule");
    const auto record = [this](BoundCall kernel, const std::vector<at::Tensor>& made) {
      on_kernel(std::move(kernel), made);
    };
    std::vector<at::Tensor> made;
    with_origin([&] { made = run_stand_in(std::move(call), results, session_.ledger(), record); });
    return made;
  }

  [[nodiscard]] bool runs_backward() const override { return true; }

  std::size_t enter_checkpoint() override {
    checkpoints_.push_back({origins_.size(), annotations().saves.size()});
    return checkpoints_.size() - 1;
  }

  // What the calls inside saved is gone by now.
  void leave_checkpoint(std::size_t checkpoint, std::span<const at::Tensor> kept) override {
    const auto [first_call, first_save] = checkpoints_[checkpoint];
    sequence_ends_.push_back({at::sequence_number::peek(), origin_});
    if (phase_ != Phase::Forward) return;
    for (std::vector<Save>& saves = annotations().saves; saves.size() > first_save; saves.pop_back()) {
      last_saver_[static_cast<std::size_t>(builder_.graph().metadata(saves.back().value).storage)].reset();
    }
    for (const at::Tensor& tensor : kept) {
      if (session_.owns(tensor) && first_call < origins_.size()) note_saved(storage_id(tensor), origins_[first_call]);
    }
  }

  void replay_checkpoint(std::size_t checkpoint, c10::function_ref<void()> replay) override {
    replayed_ = checkpoints_[checkpoint].first_call;
    const auto leave =
        c10::make_scope_exit([this, outer = std::exchange(phase_, Phase::Recompute)] { phase_ = outer; });
    replay();
  }

  void on_kernel(BoundCall call, const std::vector<at::Tensor>& results) override {
    if (phase_ == Phase::Backward) follow_autograd();
    note_direct_writes(call);
    const NodeOptions options = node_options();
    std::vector<Operand> operands = builder_.operands_for(call.operands, options);
    session_.ledger()->advance_to(
        builder_.add(CallFunction{}, std::move(call.op), std::move(operands), results, options));
  }

 protected:
  Session& session() { return session_; }

  void add_source(std::string_view name, const at::Tensor& tensor, Role role, NodeId origin) {
    sources_.push_back({tensor, builder_.add(Placeholder{name, role}, {}, {}, {&tensor, 1}, {.origin = origin})});
    if (options_.accumulation == 1 || role != Role::Parameter || !tensor.requires_grad()) return;
    const at::Tensor earlier = make_leaf(empty_like(meta_of(tensor)), session_.ledger());
    sources_.back().earlier_gradient =
        builder_.add(Placeholder{concat(name, ".grad"), Role::Gradient}, {}, {}, {&earlier, 1});
    tensor.mutable_grad() = earlier;
  }

 private:
  struct Source {
    at::Tensor tensor;
    NodeId node;
    NodeId earlier_gradient = NodeId::None;
  };
  struct SequenceEnd {
    std::uint64_t end;
    NodeId origin;
  };
  struct Checkpoint {
    std::size_t first_call;
    std::size_t first_save;
  };

  Annotations& annotations() { return builder_.graph().annotations(); }

  // A recomputation makes the calls of forward again, in their order.
  void with_origin(c10::function_ref<void()> call) {
    if (phase_ != Phase::Forward && phase_ != Phase::Recompute) return call();
    if (phase_ == Phase::Recompute) origin_ = replayed_ < origins_.size() ? origins_[replayed_++] : NodeId::None;
    call();
    origins_.push_back(origin_);
    sequence_ends_.push_back({at::sequence_number::peek(), origin_});
  }

  void watch_saves(const DispatchedCall& call, c10::function_ref<void()> proceed) {
    const std::size_t first_new = ledger().size();
    if (SaveProbe::could_save(call)) {
      const SaveProbe probe(call.arguments());
      proceed();
      probe.report_saved(call.results(), [&](const at::Tensor& tensor) { note_saved(storage_id(tensor), origin_); });
    } else {
      proceed();
    }
    if (call.is_outermost) note_survivors(first_new, call.results());
  }

  [[nodiscard]] const Ledger& ledger() const { return *session_.ledger(); }

  // Kernels are below autograd: running one again must not record it.
  [[nodiscard]] NodeOptions node_options() const {
    return {.mode = {.grad_enabled = false}, .phase = phase_, .origin = origin_};
  }

  Value value_of(const at::Tensor& tensor) { return *builder_.operand_for(tensor, node_options()).value(); }

  // Values that were written through a pointer are in no kernel, so the graph could not make them again.
  void note_direct_writes(const BoundCall& call) {
    for (const CallOperand& operand : call.operands) {
      const DatalessStorage* storage = dataless_storage(operand.tensor);
      if (storage == nullptr || !storage->was_written_directly() || !annotations().lost_gradients.empty()) continue;
      annotations().lost_gradients.push_back(concat(call.op.name(), " reads values that no kernel wrote"));
    }
  }

  // What only autocast's cache held looked like a save.
  void end_autocast() {
    if (!autocast_) return;
    const std::vector<StorageId> alive = living_storages();
    autocast_.reset();
    std::erase_if(annotations().saves, [&](const Save& save) {
      const StorageId storage = builder_.graph().metadata(save.value).storage;
      return !ledger()[static_cast<std::size_t>(storage)].alive && std::ranges::binary_search(alive, storage);
    });
  }

  // Returns the loss and the gradients, or the outputs if none needs a gradient.
  std::vector<at::Tensor> train(std::vector<at::Tensor> outputs) {
    const auto make_target = [&](const MetaTensor& target) {
      return make_source("target", target, Role::Input, NodeId::None);
    };
    std::vector<at::Tensor> roots;
    std::vector<at::Tensor> seeds;
    if (output_gradients_ != nullptr) {
      add_output_gradients(outputs, roots, seeds);
    } else if (const at::Tensor loss = loss_of(outputs, options_.loss, make_target); loss.defined()) {
      roots.push_back(loss);
    }
    end_autocast();
    if (roots.empty()) return outputs;
    if (!options_.keep_outputs) outputs.clear();
    run_backward(roots, seeds);
    if (output_gradients_ != nullptr) roots.clear();
    append_gradients(roots);
    return roots;
  }

  void add_output_gradients(const std::vector<at::Tensor>& outputs, std::vector<at::Tensor>& roots,
                            std::vector<at::Tensor>& seeds) {
    auto& [layouts, likely_loss, needs_gradient] = *output_gradients_;
    if (!layouts) layouts.emplace();
    std::size_t next = 0;
    for (const at::Tensor& output : outputs) {
      needs_gradient.push_back(output.requires_grad() ? 1 : 0);
      if (!output.requires_grad()) continue;
      if (next == layouts->size()) {
        MetaTensor likely = empty_like(meta_of(output), MemoryFormat::Contiguous);
        if (likely_loss == Loss::Sum) likely.strides = Dims::filled(likely.dim(), 0);
        layouts->push_back(OutputGradients::layout_of(likely));
      }
      const MetaTensor& layout = (*layouts)[next++];
      if (!layout.defined()) continue;
      roots.push_back(output);
      seeds.push_back(make_source("gradient", layout, Role::Gradient, NodeId::None));
    }
  }

  void run_backward(const std::vector<at::Tensor>& roots, const std::vector<at::Tensor>& seeds) {
    const std::vector<StorageId> kept = living_storages();
    phase_ = Phase::Backward;
    try {
      torch::autograd::backward(roots, seeds);
    } catch (const c10::Error& error) {
      fail("backward: ", first_line_of(error));
    } catch (const Error& error) {
      fail("backward: ", error.what());
    }
    // What backward frees, autograd held. This finds what custom functions save, which no probe sees.
    for (const StorageId storage : kept) {
      const auto index = static_cast<std::size_t>(storage);
      const auto value = builder_.first_value_in(storage);
      if (!ledger()[index].alive && !is_saved(index) && value)
        note_saved(storage, builder_.graph().node(value->node).origin());
    }
  }

  void append_gradients(std::vector<at::Tensor>& results) {
    for (const auto& [source, node, earlier_gradient] : sources_) {
      if (!source.is_leaf() || !source.grad().defined()) continue;
      // No earlier batch gave this parameter a gradient either.
      if (earlier_gradient != NodeId::None && builder_.graph().node(earlier_gradient).uses().empty()) {
        builder_.graph().erase(earlier_gradient);
        continue;
      }
      results.push_back(source.grad());
      annotations().gradients.push_back({value_of(source.grad()), node});
    }
    for (at::Tensor& gradient : session_.twins().stray_gradients()) results.push_back(std::move(gradient));
  }

  // Autograd numbers its nodes as forward makes them, which ties each backward kernel to its cause.
  void follow_autograd() {
    const auto node = torch::autograd::get_current_node();
    if (!node) return;
    const auto found = std::ranges::upper_bound(sequence_ends_, node->sequence_nr(), {}, &SequenceEnd::end);
    if (found != sequence_ends_.end()) origin_ = found->origin;
  }

  [[nodiscard]] std::vector<StorageId> living_storages(std::size_t first = 0) const {
    std::vector<StorageId> storages;
    for (std::size_t id = first; id < ledger().size(); ++id) {
      if (ledger()[id].alive) storages.push_back(static_cast<StorageId>(id));
    }
    return storages;
  }

  // What a call made, and neither returned nor freed, autograd holds.
  void note_survivors(std::size_t first_new, c10::ArrayRef<c10::IValue> results) {
    for (std::size_t id = first_new; id < ledger().size(); ++id) {
      bool is_held = ledger()[id].alive;
      for (const c10::IValue& result : results) {
        for_each_tensor(result, [&](const at::Tensor& tensor) {
          is_held = is_held && storage_id(tensor) != static_cast<StorageId>(id);
        });
      }
      if (is_held) note_saved(static_cast<StorageId>(id), origin_);
    }
  }

  [[nodiscard]] bool is_saved(std::size_t storage) const {
    return storage < last_saver_.size() && last_saver_[storage];
  }

  void note_saved(StorageId storage, NodeId by) {
    const auto index = static_cast<std::size_t>(storage);
    const auto value = builder_.first_value_in(storage);
    if (index >= last_saver_.size()) last_saver_.resize(2 * (index + 1));
    if (value && std::exchange(last_saver_[index], by) != by) annotations().saves.push_back({*value, by});
  }

  void note_holds(NodeId end) {
    for (std::size_t id = 0; id < ledger().size(); ++id) {
      const auto value = builder_.first_value_in(static_cast<StorageId>(id));
      if (!value || !builder_.graph().contains(value->node) || builder_.graph().node(value->node).is<Placeholder>())
        continue;
      annotations().holds.push_back({*value, ledger()[id].alive ? end : ledger()[id].freed_after});
    }
  }

  StepOptions options_;
  OutputGradients* output_gradients_ = nullptr;
  std::map<NodeId, at::Tensor> constants_;
  Phase phase_ = Phase::Forward;
  NodeId origin_ = NodeId::None;
  GraphBuilder builder_;
  std::vector<Source> sources_;
  std::vector<torch::autograd::Edge> accumulators_;
  // The origin of each call of forward so far.
  std::vector<NodeId> origins_;
  std::size_t replayed_ = 0;
  std::vector<Checkpoint> checkpoints_;
  std::vector<SequenceEnd> sequence_ends_;
  std::vector<std::optional<NodeId>> last_saver_;
  c10::InferenceMode ordinary_tensors_{false};
  at::AutoGradMode grad_mode_;
  Session session_;
  std::optional<StepAutocast> autocast_;
};

}  // namespace metafx::detail
