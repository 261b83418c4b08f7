#pragma once

// Autograd asks its default engine for the hooks of each tensor that it saves, and only Python's engine has any. This
// one adds those of the thread's plan, and leaves all else to the engine before it.

#include <torch/csrc/autograd/engine.h>

#include <memory>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <utility>

namespace metafx::detail {

// The parameters of `execute` differ between releases.
template <class Execute = decltype(&torch::autograd::Engine::execute)>
class ForwardingEngine;

template <class... Parameters>
class ForwardingEngine<Tensors (torch::autograd::Engine::*)(Parameters...)> : public torch::autograd::Engine {
 public:
  Tensors execute(Parameters... arguments) override { return outer().execute(arguments...); }

 protected:
  explicit ForwardingEngine(Engine& outer) : outer_(&outer) {}

  [[nodiscard]] Engine& outer() const { return *outer_; }

 private:
  Engine* outer_;
};

class HookingEngine final : public ForwardingEngine<> {
 public:
  // It lasts as long as the process.
  static void install() {
    static auto* const engine = new HookingEngine(get_default_engine());
    [[maybe_unused]] static const bool is_installed = [] {
      pin_this_library();
      torch::autograd::set_default_engine_stub([]() -> Engine& { return *engine; });
      return true;
    }();
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    if (auto hooks = outer().get_default_saved_variable_hooks()) return hooks;
    KernelWatcher* const plan = current_hooks().kernels;
    return plan != nullptr ? plan->saved_tensor_hooks() : nullptr;
  }

  c10::intrusive_ptr<c10::ivalue::Future> execute_with_graph_task(
      const std::shared_ptr<torch::autograd::GraphTask>& task, decltype(AutogradEdge::function) root,
      torch::autograd::InputBuffer&& inputs) override {
    return outer().execute_with_graph_task(task, std::move(root), std::move(inputs));
  }

  std::unique_ptr<torch::autograd::AnomalyMetadata> make_anomaly_metadata() override {
    return outer().make_anomaly_metadata();
  }

 private:
  explicit HookingEngine(Engine& outer) : ForwardingEngine(outer) {}
};

}  // namespace metafx::detail
