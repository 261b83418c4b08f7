#pragma once

// Records only the forward graph of a model, for a graph that is to run.

#include <cstddef>
#include <metafx/libtorch/trace/forward_recorder.hpp>
#include <metafx/libtorch/trace/function_recorder.hpp>
#include <metafx/trace/meta_arg.hpp>
#include <metafx/trace/policy.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

class TraceRecorder final : SessionListener {
 public:
  TraceRecorder(const OpTable& table, const TraceOptions& options, Inventory inventory, Leftovers& leftovers)
      : options_(options), session_(table, this, {}, &leftovers), forward_(session_, std::move(inventory)) {}

  SessionListener& listener() { return *this; }
  [[nodiscard]] const NamedTensors& attributes() const { return forward_.attributes(); }

  AnyGraph finish(Flattened& results) {
    functions_.close();
    return forward_.finish(results);
  }

  at::Tensor make_input(const MetaArg& input) {
    at::Tensor tensor = make_leaf(input.tensor, session_.ledger());
    forward_.add_input(forward_.input_name(input.name), tensor);
    return tensor;
  }

 private:
  // A buffer may hold other values when the graph runs, so the model must not read them now.
  void on_twin(const at::Tensor& original, const at::Tensor& twin) override {
    if (!session_.in_call() && forward_.add_attribute(original, twin).role == Role::Buffer)
      dataless_storage(twin)->forget_values();
  }

  void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) override {
    if (call.is_outermost) {
      functions_.record(call, proceed);
    } else {
      proceed();
    }
  }

  void on_kernel(BoundCall call, const std::vector<at::Tensor>& /*results*/) override {
    if (options_.data_dependent_sizes || !call.op.is_typed() || info_of(call.op).is_upper_bound == nullptr) return;
    if (call.op.is_upper_bound(positional_metadata(call.operands))) on_largest_size();
  }

  void on_largest_size() override {
    require<Error>(
        options_.data_dependent_sizes,
        "its sizes depend on data, and a trace knows only their upper bounds: if the model does not read them, set "
        "the option data_dependent_sizes");
  }

  std::string origin_of(StorageId storage) override { return forward_.origin_of(storage); }

  void enter_module(const void* module, std::string_view name) override { forward_.enter_module(module, name); }
  void leave_module() override { forward_.leave_module(); }

  [[nodiscard]] bool runs_backward() const override { return false; }
  std::size_t enter_checkpoint() override {
    if (options_.trace_act_ckpt) forward_.enter_region();
    return 0;
  }
  void leave_checkpoint(std::size_t /*checkpoint*/, std::span<const at::Tensor> /*kept*/) override {
    if (options_.trace_act_ckpt) forward_.leave_region();
  }

  TraceOptions options_;
  // The graph is for training too, whatever the caller is doing.
  c10::InferenceMode ordinary_tensors_{false};
  at::AutoGradMode grad_mode_{true};
  Session session_;
  ForwardRecorder forward_;
  FunctionRecorder functions_{session_, forward_};
};

}  // namespace metafx::detail
