#pragma once

// How the results that a plan drops from an eager forward are made again.

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/run/effect_log.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

class Recipe;

// A storage that forward has let go of, as one kernel left it.
class DroppedStorage {
 public:
  explicit DroppedStorage(std::shared_ptr<Recipe> recipe) : recipe_(std::move(recipe)) {}

  // It is made again at the first call, and kept as long as anything may ask.
  const c10::Storage& remake();

 private:
  friend class Recipe;

  std::shared_ptr<Recipe> recipe_;
  c10::Storage storage_;
};

// What backward, or a recipe, has of a tensor: the tensor itself, or a place in a dropped storage.
class SavedTensor {
 public:
  explicit SavedTensor(const at::Tensor& tensor)
      : kept_(is_wrapped_number(tensor) ? tensor : tensor.tensor_data()), version_(version_of(tensor)) {}

  [[nodiscard]] const at::Tensor& kept() const { return kept_; }

  void drop(std::shared_ptr<DroppedStorage> storage) {
    dropped_ = std::move(storage);
    layout_ = layout_of(std::exchange(kept_, {}));
  }

  // The kept tensor is about to be overwritten.
  void keep_copy() {
    kept_ = view_on(copy_of(kept_.storage(), layout_of(kept_)), layout_of(kept_));
    version_.reset();
  }

  // For running statistics, whose values a result does not depend on.
  void allow_writes() { version_.reset(); }

  [[nodiscard]] at::Tensor unpack() const {
    if (dropped_ != nullptr) return view_on(dropped_->remake(), layout_);
    require<CheckpointError>(!version_ || version_ == version_of(kept_), "a tensor ", meta_of(kept_),
                             " that backward needs has been changed in place since forward");
    return kept_;
  }

  // The same, for a kernel that overwrites it.
  [[nodiscard]] at::Tensor unpack_for_writing() const {
    at::Tensor tensor = unpack();
    if (dropped_ != nullptr && dropped_.use_count() == 1) return tensor;
    return view_on(copy_of(tensor.storage(), layout_of(tensor)), layout_of(tensor));
  }

  static std::optional<std::uint32_t> version_of(const at::Tensor& tensor) {
    const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
    return counter.enabled() ? std::optional(counter.current_version()) : std::nullopt;
  }

 private:
  struct Layout {
    c10::DispatchKeySet keys{};
    caffe2::TypeMeta dtype{};
    at::DimVector sizes{};
    at::DimVector strides{};
    std::int64_t offset = 0;
  };

  static Layout layout_of(const at::Tensor& tensor) {
    return {tensor.key_set(), tensor.dtype(), at::DimVector(tensor.sizes()), at::DimVector(tensor.strides()),
            tensor.storage_offset()};
  }

  static at::Tensor view_on(c10::Storage storage, const Layout& layout) {
    at::Tensor view =
        at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, std::move(storage), layout.keys, layout.dtype);
    view.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, layout.offset);
    return view;
  }

  static c10::Storage copy_of(const c10::Storage& storage, const Layout& like) {
    const auto elements = static_cast<std::int64_t>(storage.nbytes() / like.dtype.itemsize());
    const c10::DispatchKeySet plain = like.keys.remove(c10::DispatchKey::Conjugate).remove(c10::DispatchKey::Negative);
    return view_on(storage, {plain, like.dtype, {elements}, {1}}).clone().storage();
  }

  at::Tensor kept_;
  std::optional<std::uint32_t> version_;
  std::shared_ptr<DroppedStorage> dropped_;
  Layout layout_;
};

// One call of a kernel, to be made again.
class Recipe {
 public:
  struct Operand {
    std::shared_ptr<SavedTensor> tensor;
    bool is_written = false;
  };

  // `operands` stand for the tensors among `arguments`, in their order.
  Recipe(c10::OperatorHandle op, c10::ArrayRef<c10::IValue> arguments, std::vector<Operand> operands)
      : op_(std::move(op)), arguments_(arguments.vec()), operands_(std::move(operands)) {
    at::Device device = at::kCPU;
    std::optional<at::Generator> generator;
    for (c10::IValue& argument : arguments_) {
      if (argument.isDevice()) device = argument.toDevice();
      if (argument.isGenerator()) generator = argument.toGenerator();
      replace_tensors(argument, [&](const at::Tensor& tensor) {
        if (!tensor.is_cpu()) device = tensor.device();
        return vacancy();
      });
    }
    // A simulation must only make the same kernels.
    if (op_.hasTag(at::Tag::nondeterministic_seeded) && current_hooks().session == nullptr) {
      const at::Generator drawn = generator.value_or(at::globalContext().defaultGenerator(device));
      random_state_.draws.push_back({drawn, SideEffects::state_of(drawn)});
    }
  }

  // Once the call has been made.
  void add_result(std::size_t position, const std::shared_ptr<DroppedStorage>& result) {
    results_.emplace_back(position, result);
    if (const TraceEvents* events = current_hooks().events) call_ = events->latest_call();
  }

  void run() {
    for (const Operand& operand : operands_) static_cast<void>(operand.tensor->unpack());
    Tensors made;
    const auto call = [&] { random_state_.restore_during([&] { made = call_again(); }); };
    if (TraceEvents* events = current_hooks().events) {
      events->replay_kernel(call_, call);
    } else {
      call();
    }
    operands_.clear();
    for (const auto& [position, weak] : results_) {
      const std::shared_ptr<DroppedStorage> result = weak.lock();
      if (result == nullptr) continue;
      result->storage_ = made[position].storage();
      result->recipe_.reset();
    }
  }

 private:
  Tensors call_again() {
    // A few kernels make a workspace only with gradients.
    const at::AutoGradMode as_before(grad_enabled_);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Stack stack = arguments_;
    auto next = operands_.begin();
    for (c10::IValue& argument : stack) {
      replace_tensors(argument, [&](const at::Tensor& /*vacancy*/) {
        const Operand& operand = *next++;
        return operand.is_written ? operand.tensor->unpack_for_writing() : operand.tensor->unpack();
      });
    }
    op_.callBoxed(stack);
    return tensors_among(stack);
  }

  c10::OperatorHandle op_;
  Stack arguments_;
  std::vector<Operand> operands_;
  std::vector<std::pair<std::size_t, std::weak_ptr<DroppedStorage>>> results_;
  SideEffects random_state_;
  bool grad_enabled_ = at::GradMode::is_enabled();
  std::size_t call_ = 0;
};

inline const c10::Storage& DroppedStorage::remake() {
  if (const std::shared_ptr<Recipe> recipe = recipe_) recipe->run();
  return storage_;
}

}  // namespace metafx::detail
