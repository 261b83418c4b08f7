#pragma once

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <metafx/libtorch/eager/recipes.hpp>
#include <metafx/plan/kernel_names.hpp>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// Follows a plan through one eager forward on its thread. It notes how each result that the plan names was made, and
// gives autograd that in the place of the tensor. The recipe is of the very call that ran, so the gradients are right
// whatever the sizes are and whichever path the model takes.
class Recomputer final : KernelWatcher {
 public:
  // `weights` are the tensors at the paths of `dropped`.
  Recomputer(const DroppedKernels& dropped, std::span<const at::Tensor> weights)
      : dropped_(&dropped.results),
        outer_(current_hooks()),
        scope_({outer_.session, outer_.events, outer_.watcher, this}) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights_.try_emplace(weights[i].unsafeGetTensorImpl(), i);
      if (!has_plain_storage(weights[i])) continue;
      weights_.try_emplace(storage_of(weights[i]), i);
      weight_storages_.push_back(weights[i].storage().getWeakStorageImpl());
    }
  }

  // For autograd's saved-tensor hook.
  std::shared_ptr<SavedTensor> pack(const at::Tensor& tensor) {
    auto saved = std::make_shared<SavedTensor>(tensor);
    // A kernel's result is saved before it has a name.
    if (in_kernel_) {
      waiting_.push_back(saved);
    } else {
      drop_if_known(*saved);
    }
    return saved;
  }

 private:
  struct PackingHooks final : torch::autograd::SavedVariableHooks {
    explicit PackingHooks(Recomputer& owner) : recomputer(&owner) {}

    void call_pack_hook(const at::Tensor& tensor) override { saved = std::exchange(recomputer, nullptr)->pack(tensor); }
    at::Tensor call_unpack_hook() override { return saved->unpack(); }

    Recomputer* recomputer;
    std::shared_ptr<SavedTensor> saved;
  };

  std::unique_ptr<torch::autograd::SavedVariableHooks> saved_tensor_hooks() override {
    return std::make_unique<PackingHooks>(*this);
  }

  // A storage that the program still has, and that backward is to do without.
  struct Live {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::shared_ptr<DroppedStorage> dropped;
    std::optional<std::uint32_t> version;
    // No kernel has filled it, though other code may have through a pointer.
    bool is_blank;
  };

  static const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
    return has_plain_storage(tensor) ? tensor.storage().unsafeGetStorageImpl() : nullptr;
  }

  static bool overwrites(std::string_view op) {
    constexpr std::array fills{"bernoulli_", "copy_", "fill_", "normal_", "uniform_", "zero_"};
    return std::ranges::find(fills, op) != fills.end();
  }

  void watch(const c10::OperatorHandle& op, const Stack& stack, c10::function_ref<void()> run) override {
    if (in_kernel_) return run();
    in_kernel_ = true;
    const auto leave = c10::make_scope_exit([&] {
      in_kernel_ = false;
      for (const std::shared_ptr<SavedTensor>& saved : std::exchange(waiting_, {})) drop_if_known(*saved);
    });
    std::erase_if(live_, [](const auto& entry) { return entry.second.storage.expired(); });
    const c10::FunctionSchema& schema = op.schema();
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    KernelName name = namer_.next(short_name(schema), first_weight(arguments));
    const bool is_named = drops_a_result_of(name);
    const bool extends = schema.is_mutable() && extends_recipe(schema, arguments);
    const bool is_empty = short_name(schema).find("empty") != std::string_view::npos;
    std::shared_ptr<Recipe> recipe = (extends || is_named) && !is_empty ? recipe_for(op, arguments, extends) : nullptr;
    const std::vector<const c10::StorageImpl*> given = prepare_for_writes(schema, arguments);
    run();
    if (!is_named && !extends) return;

    const Tensors results = tensors_among(torch::jit::last(stack, schema.returns().size()));
    if (is_empty && results.size() == 1 && has_plain_storage(results[0])) recipe = recipe_for_blank(results[0]);
    for (; recipe != nullptr && name.index < results.size(); ++name.index) {
      const at::Tensor& result = results[name.index];
      if (!has_plain_storage(result)) continue;
      const bool is_new = std::ranges::find(given, storage_of(result)) == given.end();
      if (extends ? storage_of(result) != given.front() : !is_new || !dropped_->contains(name)) continue;
      const auto storage = std::make_shared<DroppedStorage>(recipe);
      recipe->add_result(name.index, storage);
      live_.insert_or_assign(storage_of(result), Live{result.storage().getWeakStorageImpl(), storage,
                                                      SavedTensor::version_of(result), is_empty});
    }
  }

  [[nodiscard]] bool drops_a_result_of(KernelName kernel) const {
    const auto first = dropped_->lower_bound(kernel);
    kernel.index = UINT32_MAX;
    return first != dropped_->end() && *first < kernel;
  }

  [[nodiscard]] std::size_t first_weight(c10::ArrayRef<c10::IValue> arguments) const {
    std::size_t weight = SIZE_MAX;
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        auto found = weights_.find(storage_of(tensor));
        if (found == weights_.end()) found = weights_.find(tensor.unsafeGetTensorImpl());
        if (weight == SIZE_MAX && found != weights_.end()) weight = found->second;
      });
    }
    return weight;
  }

  // Null if the storage is not dropped, or has been written by code that the dispatcher did not see.
  [[nodiscard]] const Live* live_for(const at::Tensor& tensor) const {
    const auto found = live_.find(storage_of(tensor));
    return found != live_.end() && found->second.version == SavedTensor::version_of(tensor) ? &found->second : nullptr;
  }

  void drop_if_known(SavedTensor& saved) const {
    const Live* live = live_for(saved.kept());
    if (live != nullptr && !live->is_blank) saved.drop(live->dropped);
  }

  // Whether the call writes in place to a dropped storage.
  [[nodiscard]] bool extends_recipe(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) const {
    if (!arguments[0].isTensor() || !may_write(schema, 0, arguments) || short_name(schema) == "set_") return false;
    const Live* live = live_for(arguments[0].toTensor());
    return live != nullptr && (!live->is_blank || overwrites(short_name(schema)));
  }

  // Null if the call cannot be made again.
  std::shared_ptr<Recipe> recipe_for(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                                     bool extends) {
    std::vector<Recipe::Operand> operands;
    bool can_repeat = op.schema().name().starts_with("aten::");
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const bool is_written = may_write(op.schema(), i, arguments);
      const bool is_statistic = is_written && op.schema().arguments()[i].name().starts_with("running_");
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        const bool is_target = extends && i == 0;
        can_repeat = can_repeat && (has_plain_storage(tensor) || is_wrapped_number(tensor)) &&
                     (!is_written || is_statistic || is_target);
        if (!can_repeat) return;
        const auto saved = std::make_shared<SavedTensor>(tensor);
        operands.push_back({saved, is_written});
        if (is_target) return saved->drop(live_for(tensor)->dropped);
        if (is_statistic) return saved->allow_writes();
        drop_if_known(*saved);
        if (saved->kept().defined()) readers_.emplace(storage_of(tensor), saved);
      });
    }
    return can_repeat ? std::make_shared<Recipe>(op, arguments, std::move(operands)) : nullptr;
  }

  // It does not need the tensor that `empty_like` was given.
  static std::shared_ptr<Recipe> recipe_for_blank(const at::Tensor& blank) {
    static const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::empty_strided", "");
    const Stack arguments{blank.sizes(), blank.strides(), blank.scalar_type(), at::kStrided, blank.device(), false};
    return std::make_shared<Recipe>(op, arguments, std::vector<Recipe::Operand>());
  }

  // A recipe keeps the values that it read. Returns the storages of all operands.
  std::vector<const c10::StorageImpl*> prepare_for_writes(const c10::FunctionSchema& schema,
                                                          c10::ArrayRef<c10::IValue> arguments) {
    std::vector<const c10::StorageImpl*> storages;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        const c10::StorageImpl* storage = storages.emplace_back(storage_of(tensor));
        if (storage == nullptr || !may_write(schema, i, arguments)) return;
        live_.erase(storage);
        for (auto [reader, end] = readers_.equal_range(storage); reader != end; reader = readers_.erase(reader)) {
          if (const std::shared_ptr<SavedTensor> saved = reader->second.lock()) saved->keep_copy();
        }
      });
    }
    return storages;
  }

  const std::set<KernelName>* dropped_;
  // By storage, and by tensor for a forward that replaces the data of a weight.
  std::unordered_map<const void*, std::size_t> weights_;
  // They keep the address of a replaced one from going to another storage.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> weight_storages_;
  KernelNamer namer_;
  std::unordered_map<const c10::StorageImpl*, Live> live_;
  // The operands of recipes that are kept, by storage.
  std::unordered_multimap<const c10::StorageImpl*, std::weak_ptr<SavedTensor>> readers_;
  std::vector<std::shared_ptr<SavedTensor>> waiting_;
  bool in_kernel_ = false;
  Hooks outer_;
  HookScope scope_;
};

}  // namespace metafx::detail
