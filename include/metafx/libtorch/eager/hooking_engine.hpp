#pragma once

// Autograd asks its default engine for the hooks of each tensor that it saves, and only Python's engine has any. This
// one adds those of the thread's plan, and leaves all else to the engine before it.

#include <torch/csrc/autograd/engine.h>

#include <memory>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <utility>

namespace metafx::detail {

class HookingEngine final : public torch::autograd::Engine {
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
    if (auto hooks = outer_->get_default_saved_variable_hooks()) return hooks;
    KernelWatcher* const plan = current_hooks().kernels;
    return plan != nullptr ? plan->saved_tensor_hooks() : nullptr;
  }

  Tensors execute(const std::vector<AutogradEdge>& roots, const Tensors& inputs, bool keep_graph, bool create_graph,
                  bool accumulate_grad, const std::vector<AutogradEdge>& outputs) override {
    return outer_->execute(roots, inputs, keep_graph, create_graph, accumulate_grad, outputs);
  }

  c10::intrusive_ptr<c10::ivalue::Future> execute_with_graph_task(
      const std::shared_ptr<torch::autograd::GraphTask>& task, decltype(AutogradEdge::function) root,
      torch::autograd::InputBuffer&& inputs) override {
    return outer_->execute_with_graph_task(task, std::move(root), std::move(inputs));
  }

  std::unique_ptr<torch::autograd::AnomalyMetadata> make_anomaly_metadata() override {
    return outer_->make_anomaly_metadata();
  }

 private:
  explicit HookingEngine(Engine& outer) : outer_(&outer) {}

  Engine* outer_;
};

}  // namespace metafx::detail
