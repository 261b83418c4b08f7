#pragma once

#include <torch/nn/module.h>

#include <metafx/libtorch/aten/hooks.hpp>
#include <string_view>

namespace metafx {

/// Tells a trace exactly which module its calls belong to: `const ModuleScope scope(*this);` at the top of `forward`.
/// Outside a trace it does nothing.
class ModuleScope {
 public:
  /// A submodule of the traced model.
  explicit ModuleScope(const torch::nn::Module& module) : ModuleScope(&module, {}) {}
  /// Any part of the current module, under a name of your choice.
  explicit ModuleScope(std::string_view name) : ModuleScope(nullptr, name) {}

  ~ModuleScope() {
    if (events_ != nullptr) events_->leave_module();
  }

  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

 private:
  ModuleScope(const torch::nn::Module* module, std::string_view name) {
    if (events_ != nullptr) events_->enter_module(module, name);
  }

  detail::TraceEvents* events_ = detail::current_hooks().events;
};

}  // namespace metafx
