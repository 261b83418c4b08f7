#pragma once

// C++ modules and optimizers have no hooks, so the passes and updates of a loop are told from its calls.

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/libtorch/eager/eager_session.hpp>
#include <metafx/libtorch/eager/simulation.hpp>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// Leaves the program's loop. It is no `std::exception`, so that the program does not catch it.
struct EnoughSteps {};

class LoopObserver {
 public:
  LoopObserver(EagerSimulation& simulation, std::optional<std::size_t> most_steps)
      : simulation_(&simulation), most_steps_(most_steps) {}

  // The first model is the report's root, and any other is named after its class.
  void add_model(Inventory inventory) {
    std::string prefix;
    for (std::size_t number = 1; std::ranges::find(prefixes_, prefix) != prefixes_.end(); ++number)
      prefix = inventory.modules.front().type + (number > 1 ? concat('_', number) : "");
    const auto rename = [&](std::string& path) { path = path.empty() ? prefix : child_path(prefix, path); };
    std::erase_if(inventory.state, [](const StateTensor& state) { return !state.tensor.defined(); });
    for (StateTensor& state : inventory.state) rename(state.path);
    for (ModuleInfo& module : inventory.modules) rename(module.path);
    for (auto& entry : inventory.paths) rename(entry.second);
    simulation_->declare(inventory);
    for (const auto& [path, tensor, role] : inventory.state)
      named_.try_emplace(tensor.unsafeGetTensorImpl(),
                         NamedState{path, WeakTensor(tensor.getIntrusivePtr()), role, named_.size()});
    prefixes_.push_back(std::move(prefix));
  }

  void name_optimizer(const Tensors& parameters, const std::string& name) {
    for (const at::Tensor& parameter : parameters) optimizer_names_.emplace_back(parameter, name);
  }

  void before_call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
    if (is_in_backward()) {
      end_forward();
      has_gradients_ = true;
      return;
    }
    const Tensors operands = tensors_among(arguments);
    const bool has_grad_mode = at::GradMode::is_enabled();
    // SGD writes through `data()`, which has only the storage in common with its weight.
    const bool writes_weight = schema.is_mutable() && !operands.empty() && short_name(schema) != "embedding_renorm_" &&
                               (is_parameter(operands.front()) || (!has_grad_mode && is_trained(operands.front())));
    if (writes_weight && has_gradients_) return note_update(operands.front());
    const at::Tensor weight = weight_in_use(schema, operands);
    const bool brings_batch = operands.empty() || std::ranges::any_of(arguments, &c10::IValue::isDevice);
    if (has_grad_mode || weight.defined() || brings_batch) end_update();
    if (weight.defined()) note_use(weight);
  }

  void finish() {
    most_steps_.reset();
    end_forward();
    end_update();
  }

 private:
  struct NamedState {
    std::string path;
    WeakTensor tensor;
    Role role;
    std::size_t position;
  };

  // `Module::to` gives the tensors other storages.
  [[nodiscard]] Inventory state_now() const {
    Inventory inventory{.state = std::vector<StateTensor>(named_.size())};
    for (const auto& [address, named] : named_)
      inventory.state[named.position] = {named.path, tensor_or_none(named.tensor), named.role};
    std::erase_if(inventory.state, [](const StateTensor& state) { return !state.tensor.defined(); });
    return inventory;
  }

  bool is_parameter(const at::Tensor& tensor) {
    const auto found = named_.find(tensor.unsafeGetTensorImpl());
    return found != named_.end() ? found->second.role == Role::Parameter : simulation_->is_parameter(tensor);
  }

  static bool is_trained(const at::Tensor& tensor) {
    return tensor.defined() && tensor.requires_grad() && tensor.is_leaf();
  }

  void declare_unnamed(const at::Tensor& weight) {
    if (!is_parameter(weight))
      simulation_->declare({.state = {{concat("parameter_", unnamed_++), weight, Role::Parameter}}});
  }

  // The weight that a layer is reading. Without gradients, an optimizer or an average reads weights too, but only
  // together with tensors of the same sizes.
  at::Tensor weight_in_use(const c10::FunctionSchema& schema, const Tensors& operands) {
    const bool computes = !schema.returns().empty() && is_tensor_type(*schema.returns().front().type());
    const bool moves = short_name(schema) == "to" || short_name(schema) == "_to_copy";
    if (!computes || moves || schema.is_mutable()) return {};
    const auto is_weight = [&](const at::Tensor& tensor) {
      return is_parameter(tensor) || (prefixes_.empty() && is_trained(tensor));
    };
    const auto weight = std::ranges::find_if(operands, is_weight);
    if (weight == operands.end()) return {};
    const auto is_activation = [&](const at::Tensor& tensor) {
      return tensor.defined() && tensor.dim() > 0 && !is_weight(tensor) && tensor.sizes() != weight->sizes();
    };
    if (!at::GradMode::is_enabled() && std::ranges::none_of(operands, is_activation)) return {};
    for (const at::Tensor& operand : operands) {
      if (is_weight(operand)) declare_unnamed(operand);
    }
    return *weight;
  }

  // Without gradients, a pass ends where its first weight is read again.
  void note_use(const at::Tensor& weight) {
    const c10::StorageImpl* storage = weight.storage().unsafeGetStorageImpl();
    if (storage == first_weight_ && !at::GradMode::is_enabled()) end_forward();
    if (first_weight_ != nullptr && has_grad_mode_ == at::GradMode::is_enabled()) return;
    end_forward();
    simulation_->begin_forward(this, state_now());
    simulation_->enter_module(std::nullopt);
    first_weight_ = storage;
    has_grad_mode_ = at::GradMode::is_enabled();
  }

  void end_forward() {
    if (std::exchange(first_weight_, nullptr) != nullptr) simulation_->leave_module();
  }

  // An optimizer is known by the first weight that it was seen to write.
  void note_update(const at::Tensor& weight) {
    end_forward();
    declare_unnamed(weight);
    const void* const address = weight.storage().unsafeGetStorageImpl();
    if (optimizer_ == nullptr) {
      const auto has_it = [&](const auto& entry) { return shares_storage(entry.first, weight); };
      const auto named = std::ranges::find_if(optimizer_names_, has_it);
      optimizer_name_ = named != optimizer_names_.end() ? named->second : "an optimizer";
      optimizer_ = optimizers_.try_emplace(address, address).first->second;
      simulation_->begin_update();
    }
    optimizers_.try_emplace(address, optimizer_);
  }

  void end_update() {
    const void* const optimizer = std::exchange(optimizer_, nullptr);
    if (optimizer == nullptr) return;
    has_gradients_ = false;
    simulation_->end_update(optimizer, optimizer_name_);
    if (most_steps_ && simulation_->steps() >= *most_steps_) throw EnoughSteps();
  }

  EagerSimulation* simulation_;
  std::optional<std::size_t> most_steps_;
  std::vector<std::string> prefixes_;
  std::unordered_map<const void*, NamedState> named_;
  std::size_t unnamed_ = 0;

  // Of the pass that is under way.
  const c10::StorageImpl* first_weight_ = nullptr;
  bool has_grad_mode_ = false;

  bool has_gradients_ = false;
  // That which is updating.
  const void* optimizer_ = nullptr;
  std::string optimizer_name_;
  // By the storage of a weight.
  std::unordered_map<const void*, const void*> optimizers_;
  std::vector<std::pair<at::Tensor, std::string>> optimizer_names_;
};

}  // namespace metafx::detail
