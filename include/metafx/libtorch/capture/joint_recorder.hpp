#pragma once

// Listens to a session, and hands each event to the log of kernels, the tracker of saves and the attribution. It runs
// nothing itself: a driver makes the loss and calls backward.

#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <metafx/libtorch/capture/attribution.hpp>
#include <metafx/libtorch/capture/kernel_log.hpp>
#include <metafx/libtorch/capture/save_tracker.hpp>
#include <metafx/libtorch/capture/stand_in.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/step/step_options.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

class JointRecorder : public SessionListener {
 public:
  JointRecorder(const OpTable& table, const StepOptions& options)
      : device_(options.device.kind),
        tracks_saves_(!options.inference),
        has_earlier_gradients_(options.accumulation > 1),
        session_(table, this, options.device) {}

  Attribution& attribution() { return attribution_; }
  SaveTracker& saves() { return saves_; }

  // The tensors that operators made for themselves, by placeholder.
  std::map<NodeId, at::Tensor> take_constants() { return std::move(constants_); }

  // Makes a tensor that is there before the step, on `storage` if one is given.
  at::Tensor make_source(std::string_view name, const MetaTensor& meta, Role role, NodeId origin,
                         c10::Storage storage = {}) {
    at::Tensor tensor = make_leaf(meta, session_.ledger(), std::move(storage));
    // Made at the first use, the accumulator's reference to the tensor would look like a save.
    if (tensor.requires_grad()) accumulators_.push_back(torch::autograd::impl::gradient_edge(tensor));
    add_source(name, tensor, role, origin);
    return tensor;
  }

  // Makes a call that has no rule. `results` are the metadata of its results.
  Tensors stand_in(BoundCall call, MetaTensors results) {
    add_once(annotations().lost_gradients, call.op.name() + " has no rule");
    const auto record = [this](BoundCall kernel, const Tensors& made) { on_kernel(std::move(kernel), made); };
    Tensors made;
    attribution_.attribute([&] { made = run_stand_in(std::move(call), results, session_.ledger(), record); });
    return made;
  }

  // Forward has returned these. What follows is the loss.
  void end_forward(std::span<const at::Tensor> outputs) {
    attribution_.enter(Phase::Loss);
    for (const at::Tensor& output : outputs) {
      if (output.defined()) annotations().model_outputs.push_back(value_of(output));
    }
  }

  // Notes the gradients that backward has left, and appends them to `results`.
  void collect_gradients(Tensors& results) {
    for (const auto& [source, node, earlier_gradient] : sources_) {
      if (!source.is_leaf() || !source.grad().defined()) continue;
      // No earlier batch gave this parameter a gradient either.
      if (earlier_gradient != NodeId::None && log_.graph().node(earlier_gradient).uses().empty()) {
        log_.graph().erase(earlier_gradient);
        continue;
      }
      results.push_back(source.grad());
      annotations().gradients.push_back({value_of(source.grad()), node});
    }
    for (at::Tensor& gradient : session_.twins().stray_gradients()) results.push_back(std::move(gradient));
  }

  // The joint graph, which returns `results`. Each kernel is in the module of its cause in `forward`.
  AnyGraph finish(std::span<const at::Tensor> results, const AnyGraph& forward) {
    AnyGraph joint = log_.finish(results, attribution_.kernel_options());
    for (const AnyNode kernel : joint.nodes()) {
      if (forward.contains(kernel.origin())) joint.set_module(kernel.id(), forward.node(kernel.origin()).module());
    }
    return joint;
  }

  void on_twin(const at::Tensor& original, const at::Tensor& twin) override {
    add_source("constant", twin, Role::Constant, NodeId::None);
    constants_.emplace(sources_.back().node, original);
  }

  void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) override {
    if (call.facts.peculiarity == Peculiarity::Recurrent && device_ == Device::CUDA) {
      add_once(annotations().assumptions,
               concat(short_name(call.schema), " runs as on the CPU: cuDNN has the same FLOPs, but other memory."));
    }
    const auto run = [&] {
      if (tracks_saves_ && phase() == Phase::Forward) {
        saves_.watch(call, attribution_.origin(), proceed);
      } else {
        proceed();
      }
    };
    if (call.is_outermost) {
      attribution_.attribute(run);
    } else {
      run();
    }
  }

  void on_kernel(BoundCall call, const Tensors& results) override {
    if (phase() == Phase::Backward) attribution_.follow_autograd();
    log_.add_kernel(std::move(call), results, attribution_.kernel_options());
  }

  // Some of LibTorch's derivatives look for zeros or NaNs, and have a slower formula for them.
  bool assumes_ordinary_data(Peculiarity question) override {
    const auto derivative = phase() == Phase::Backward ? torch::autograd::get_current_node() : nullptr;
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

  [[nodiscard]] bool runs_backward() const override { return true; }

  std::size_t enter_checkpoint() override {
    checkpoints_.push_back({attribution_.call_count(), saves_.count()});
    return checkpoints_.size() - 1;
  }

  // What the calls inside saved is gone by now.
  void leave_checkpoint(std::size_t checkpoint, std::span<const at::Tensor> kept) override {
    const auto [first_call, first_save] = checkpoints_[checkpoint];
    attribution_.claim_autograd_nodes();
    if (phase() != Phase::Forward) return;
    saves_.truncate(first_save);
    if (first_call == attribution_.call_count()) return;
    for (const at::Tensor& tensor : kept) {
      if (session_.owns(tensor)) saves_.note(storage_id(tensor), attribution_.origin_of_call(first_call));
    }
  }

  void replay_checkpoint(std::size_t checkpoint, c10::function_ref<void()> replay) override {
    attribution_.recompute(checkpoints_[checkpoint].first_call, replay);
  }

 protected:
  Session& session() { return session_; }
  [[nodiscard]] Phase phase() const { return attribution_.phase(); }

  void add_source(std::string_view name, const at::Tensor& tensor, Role role, NodeId origin) {
    sources_.push_back({tensor, log_.add_source(name, tensor, role, origin)});
    if (!has_earlier_gradients_ || role != Role::Parameter || !tensor.requires_grad()) return;
    const at::Tensor earlier = make_leaf(empty_like(meta_of(tensor)), session_.ledger());
    sources_.back().earlier_gradient = log_.add_source(concat(name, ".grad"), earlier, Role::Gradient, NodeId::None);
    tensor.mutable_grad() = earlier;
  }

 private:
  struct Source {
    at::Tensor tensor;
    NodeId node;
    NodeId earlier_gradient = NodeId::None;
  };

  struct Checkpoint {
    std::size_t first_call;
    std::size_t first_save;
  };

  Annotations& annotations() { return log_.annotations(); }
  Value value_of(const at::Tensor& tensor) { return log_.value_of(tensor, attribution_.kernel_options()); }

  Device device_;
  bool tracks_saves_;
  bool has_earlier_gradients_;
  std::map<NodeId, at::Tensor> constants_;
  std::vector<Source> sources_;
  std::vector<torch::autograd::Edge> accumulators_;
  std::vector<Checkpoint> checkpoints_;
  Attribution attribution_;
  c10::InferenceMode ordinary_tensors_{false};
  Session session_;
  KernelLog log_{*session_.ledger()};
  SaveTracker saves_{log_, *session_.ledger()};
};

}  // namespace metafx::detail
