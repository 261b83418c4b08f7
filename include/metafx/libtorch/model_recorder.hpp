#pragma once

// Records a model as it runs: the calls that it makes, beside the kernels under them.

#include <algorithm>
#include <cstddef>
#include <metafx/analysis/module_paths.hpp>
#include <metafx/libtorch/aten_domain.hpp>
#include <metafx/libtorch/joint_recorder.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class ModelRecorder : public JointRecorder {
 public:
  using JointRecorder::JointRecorder;

  // Names a tensor of the model. One that has two paths keeps the first.
  void declare(const std::string& path, const at::Tensor& tensor, Role role) {
    if (!tensor.defined() || !state_positions_.try_emplace(tensor.unsafeGetTensorImpl(), state_.size()).second) return;
    state_.push_back({path, tensor, role});
    session().twins().protect(tensor);
  }

  void declare_module(std::string path, std::string type) {
    forward_.graph().annotations().module_types.push_back({std::move(path), std::move(type)});
  }

  at::Tensor make_input(const MetaTensor& meta) {
    if (!meta.defined()) return {};
    const std::string name = inputs_++ == 0 ? "input" : concat("input_", inputs_ - 1);
    at::Tensor tensor = make_source(name, meta, Role::Input);
    forward_.add(Placeholder{name}, {}, {}, {&tensor, 1});
    return tensor;
  }

  // A tensor that is passed twice is one input.
  at::Tensor make_input(const at::Tensor& tensor) {
    const auto [known, is_new] = given_inputs_.try_emplace(tensor.unsafeGetTensorImpl());
    if (is_new) known->second = make_input(meta_of(tensor));
    return known->second;
  }

  // Returns the forward graph and the joint graph.
  std::pair<AnyGraph, AnyGraph> finish_step(std::vector<at::Tensor> outputs) {
    std::vector<Operand> results;
    for (at::Tensor& output : outputs) {
      output = session().adopt(output);
      results.push_back(forward_.operand_for(output));
    }
    AnyGraph& forward = forward_.graph();
    forward.output(std::move(results));
    for (const State& state : state_) {
      if (state.role != Role::Parameter || session().twins().has_twin(state.tensor)) continue;
      forward.annotations().unread_parameters.push_back({state.path, meta_of(state.tensor)});
    }
    fill_in_module_paths(forward);
    AnyGraph joint = finish(std::move(outputs), forward);
    return {std::move(forward), std::move(joint)};
  }

  void on_twin(const at::Tensor& original, const at::Tensor& twin) override {
    // What an operator makes for itself, or backward meets, is no part of the forward graph.
    if (session().in_call() || phase() != Phase::Forward) return JointRecorder::on_twin(original, twin);
    const auto found = state_positions_.find(original.unsafeGetTensorImpl());
    const State state = found != state_positions_.end() ? state_[found->second] : anonymous_state(original);
    const std::string_view module = before_last(state.path, ".");
    add_source(state.path, twin, state.role);
    forward_.add(GetAttr{state.path, state.role}, {}, {}, {&twin, 1}, {.module = module});
    if (!module.empty()) owners_.try_emplace(traced_meta(twin).storage, module);
  }

  void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) override {
    if (!call.is_outermost || phase() != Phase::Forward) return JointRecorder::on_call(call, proceed);
    const std::string_view module = owner_among(call.arguments());
    const auto place = [&] { return place_of(module, short_name(call.schema), short_name(call.schema)); };
    try {
      const bool is_node = call.facts.returns_tensors || call.schema.is_mutable();
      is_node ? record(call, proceed, module) : JointRecorder::on_call(call, proceed);
    } catch (const ShapeError& error) {
      fail<ShapeError>(place(), ": ", error.what());
    } catch (const Error& error) {
      fail(place(), ": ", error.what());
    } catch (const c10::Error& error) {
      fail(place(), ": ", first_line_of(error));
    }
  }

 private:
  struct State {
    std::string path;
    at::Tensor tensor;
    Role role;
  };

  // A tensor that a callable captured, or that a module holds without registering it.
  State anonymous_state(const at::Tensor& tensor) {
    if (tensor.requires_grad()) return {concat("parameter_", anonymous_parameters_++), tensor, Role::Parameter};
    return {concat("constant_", constants_++), tensor, Role::Constant};
  }

  // C++ modules have no hooks, so a call is placed by the parameters and buffers that it is given.
  [[nodiscard]] std::string_view owner_among(c10::ArrayRef<c10::IValue> arguments) const {
    std::string_view owner;
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        const DatalessStorage* storage = dataless_storage(tensor);
        const auto found = storage != nullptr ? owners_.find(storage->id()) : owners_.end();
        if (found != owners_.end()) owner = found->second;
      });
    }
    return owner;
  }

  void record(const DispatchedCall& call, c10::function_ref<void()> proceed, std::string_view module) {
    const NodeOptions options{.module = module, .mode = current_mode()};
    BoundCall bound = bind_call(session().table(), call.schema, call.arguments());
    std::vector<Operand> operands = forward_.operands_for(std::exchange(bound.operands, {}), options);

    begin_origin(static_cast<NodeId>(forward_.graph().id_limit()));
    JointRecorder::on_call(call, proceed);
    end_origin();
    forward_.add(CallFunction{}, std::move(bound.op), std::move(operands), tensors_among(call.results()), options);
  }

  GraphBuilder forward_;
  std::vector<State> state_;
  std::unordered_map<const c10::TensorImpl*, std::size_t> state_positions_;
  std::unordered_map<StorageId, std::string> owners_;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> given_inputs_;
  std::size_t inputs_ = 0;
  std::size_t constants_ = 0;
  std::size_t anonymous_parameters_ = 0;
};

}  // namespace metafx::detail
