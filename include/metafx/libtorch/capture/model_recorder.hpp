#pragma once

// Records a step of a model as it runs: the calls that it makes, beside the kernels under them.

#include <cstddef>
#include <metafx/libtorch/capture/input_maker.hpp>
#include <metafx/libtorch/capture/joint_recorder.hpp>
#include <metafx/libtorch/trace/forward_recorder.hpp>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

namespace metafx::detail {

class ModelRecorder final : public JointRecorder, public InputMaker {
 public:
  ModelRecorder(const OpTable& table, const StepOptions& options, Inventory inventory, Leftovers& leftovers)
      : JointRecorder(table, options, &leftovers), forward_(session(), std::move(inventory)) {}

  at::Tensor make_input(const MetaArg& input) override {
    require<Error>(input.tensor.defined() || input.name.view().empty(), "input ", input.name, " has no sizes");
    if (!input.tensor.defined()) return {};
    const std::string name = forward_.input_name(input.name);
    at::Tensor tensor = make_source(name, input.tensor, Role::Input, forward_.next_id());
    forward_.add_input(name, tensor);
    return tensor;
  }

  at::Tensor make_input(const at::Tensor& tensor) override {
    const auto [known, is_new] = given_inputs_.try_emplace(tensor.unsafeGetTensorImpl());
    if (!is_new) return known->second;
    if (!follows_examples_ || !tensor.defined()) return known->second = make_input(MetaArg{.tensor = meta_of(tensor)});
    const MetaTensor meta = meta_of(tensor);
    const at::Tensor bare = make_dataless(meta, make_storage(meta.storage_bytes, session().ledger()));
    copy_values(tensor, bare);
    const std::string name = forward_.input_name("");
    known->second = make_source(name, meta, Role::Input, forward_.next_id(), bare.storage());
    forward_.add_input(name, known->second);
    return known->second;
  }

  // Small real inputs keep their values.
  void follow_examples() {
    follows_examples_ = true;
    add_once(annotations().assumptions,
             "The model reads the values of its inputs, and those of the examples are followed.");
  }

  AnyGraph finish_forward(Flattened& results) { return forward_.finish(results); }

  void on_twin(const at::Tensor& original, const at::Tensor& twin) override {
    // What an operator makes for itself, or backward meets, is no part of the forward graph.
    if (session().in_call() || !is_forward()) return JointRecorder::on_twin(original, twin);
    const NodeId id = forward_.next_id();
    const StateTensor state = forward_.add_attribute(original, twin);
    add_source(state.path, twin, state.role, id);
  }

  void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) override {
    if (!call.is_outermost || !is_forward()) return JointRecorder::on_call(call, proceed);
    forward_.record(call, [&](NodeId id) {
      if (id != NodeId::None) attribution().set_origin(id);
      JointRecorder::on_call(call, proceed);
    });
  }

  [[nodiscard]] bool follows_draws() const override { return true; }
  void on_random_answer() override {
    add_once(annotations().assumptions, "The model reads a random number, and one draw is followed.");
  }

  std::string origin_of(StorageId storage) override { return is_forward() ? forward_.origin_of(storage) : ""; }

  void enter_module(const void* module, std::string_view name) override {
    if (is_forward()) forward_.enter_module(module, name);
  }
  void leave_module() override {
    if (is_forward()) forward_.leave_module();
  }

  std::size_t enter_checkpoint() override {
    if (is_forward()) forward_.enter_region();
    return JointRecorder::enter_checkpoint();
  }
  void leave_checkpoint(std::size_t checkpoint, std::span<const at::Tensor> kept) override {
    if (is_forward()) forward_.leave_region();
    JointRecorder::leave_checkpoint(checkpoint, kept);
  }

 private:
  [[nodiscard]] bool is_forward() const { return phase() == Phase::Forward; }

  bool follows_examples_ = false;
  ForwardRecorder forward_;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> given_inputs_;
};

}  // namespace metafx::detail
