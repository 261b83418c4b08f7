#pragma once

// Small constants keep their values in a trace: a kernel whose operands all have them also runs for real.

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/libtorch/dataless/kernel.hpp>
#include <metafx/libtorch/dataless/private_draws.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <optional>
#include <vector>

namespace metafx::detail {

// An ordinary tensor on the values of a data-less one.
inline at::Tensor real_view(const at::Tensor& tensor) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(dataless_storage(tensor)->values()),
                                                             c10::DispatchKey::CPU, tensor.dtype());
  set_geometry(view, meta_of(tensor));
  return view;
}

inline void copy_values(const at::Tensor& original, const at::Tensor& twin) {
  DatalessStorage& storage = *dataless_storage(twin);
  const DatalessStorage* dataless = dataless_storage(original);
  const bool is_readable = dataless != nullptr ? dataless->has_values() : original.is_cpu();
  if (!is_readable || original.requires_grad() || !storage.could_have_values()) return;
  storage.give_values(original.storage().data());
}

// The values in one call of a kernel. It is made before the call's rule runs, which may change an operand's geometry.
class KnownValues {
 public:
  // A simulation also knows that `ones_like` reads no data. Random kernels run only with `draws`, and then on the
  // program's own generators unless there are `private_draws`.
  KnownValues(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, bool is_simulated, bool draws,
              PrivateDraws* private_draws)
      : op_(&op),
        arguments_(arguments),
        private_draws_(private_draws),
        fills_integers_(is_simulated && fills_integers()) {
    if (!all_have_values()) return;
    is_random_ = op.hasTag(at::Tag::nondeterministic_seeded);
    const bool can_draw = is_random_ && draws && (private_draws == nullptr || PrivateDraws::with_generator(op));
    is_known_ = (can_draw || !is_random_) && can_run(is_simulated);
    if (!is_known_) return;
    real_arguments_ = arguments.vec();
    for (c10::IValue& argument : real_arguments_) {
      replace_tensors(argument, [&](const at::Tensor& tensor) { return real_operand(tensor); });
      if (argument.isDevice()) argument = at::Device(at::kCPU);
    }
  }

  [[nodiscard]] bool are_all_known() const { return is_known_; }
  [[nodiscard]] bool are_drawn() const { return is_drawn_; }

  // A product or a convolution of large constants may have a small result, and still take minutes.
  void leave_unknown_if_costly(const BoundCall& call) {
    if (is_known_ && call.op.work() == Work::Contraction)
      is_known_ = call.op.flops(positional_metadata(call.operands)).value_or(0) <= most_flops;
  }

  // Runs a kernel that returns no tensor, such as that of `item()`.
  void answer(Stack& stack) {
    run();
    torch::jit::drop(stack, arguments_.size());
    stack.insert(stack.end(), real_arguments_.begin(), real_arguments_.end());
  }

  // Runs a kernel whose results only its data can tell. They are new tensors.
  Stack results_from_data(const std::shared_ptr<Ledger>& ledger) {
    run();
    for (c10::IValue& result : real_arguments_) {
      replace_tensors(result, [&](const at::Tensor& real) {
        const MetaTensor meta = meta_of(real);
        at::Tensor tensor = make_dataless(meta, make_storage(meta.storage_bytes, ledger));
        copy_values(real, tensor);
        dataless_storage(tensor)->is_drawn = is_drawn_ || is_random_;
        return tensor;
      });
    }
    return std::move(real_arguments_);
  }

  // Gives values to the results that can have them, and takes them from operands that were overwritten with unknowns.
  void pass_on(const Stack& boxed_results) {
    const std::vector<at::Tensor> results = is_known_ ? tensors_among(boxed_results) : std::vector<at::Tensor>();
    const auto fits = [&](const at::Tensor& result) {
      const DatalessStorage* storage = dataless_storage(result);
      if (is_random_ && result.defined() && result.is_floating_point() && result.numel() > most_random_floats)
        return false;
      return storage == nullptr || storage->has_values() || (storage->could_have_values() && !is_lazy(result));
    };
    const bool is_computed = is_known_ && all_have_values() && std::ranges::all_of(results, fits);
    if (is_computed) compute(results);
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      for_each_tensor(arguments_[i], [&](const at::Tensor& tensor) {
        DatalessStorage* storage = dataless_storage(tensor);
        if (storage == nullptr || !storage->has_values() || !may_write(op_->schema(), i, arguments_)) return;
        if (is_computed) {
          storage->account_for_values();
          storage->is_drawn |= is_drawn_ || is_random_;
        } else {
          storage->forget_values();
        }
      });
    }
  }

 private:
  // More are a batch or a weight, which steer no code and take long to draw.
  static constexpr Int most_random_floats = Int{1} << 18U;
  static constexpr Int most_flops = 100'000'000;

  [[nodiscard]] bool fills_integers() const {
    constexpr std::array fills{"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"};
    if (std::ranges::find(fills, short_name(op_->schema())) == fills.end()) return false;
    const std::optional<int> dtype = op_->schema().argumentIndexWithName("dtype");
    return dtype && at::isIntegralType(arguments_[to_index(*dtype)].toOptional<at::ScalarType>().value_or(
                                           arguments_[0].toTensor().scalar_type()),
                                       true);
  }

  // In a simulation, another library's kernel may be any Python code.
  [[nodiscard]] bool can_run(bool is_simulated) const {
    const c10::FunctionSchema& schema = op_->schema();
    bool can = !is_simulated ||
               (schema.name().starts_with("aten::") && op_->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU));
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      for_each_tensor(arguments_[i], [&](const at::Tensor& tensor) {
        const DatalessStorage* storage = dataless_storage(tensor);
        can = can && (storage == nullptr || !storage->is_read_only() || !may_write(schema, i, arguments_));
      });
    }
    return can;
  }

  at::Tensor real_operand(const at::Tensor& tensor) {
    const DatalessStorage* storage = dataless_storage(tensor);
    if (storage == nullptr) return tensor;
    if (fills_integers_) {
      // It may be larger than this machine's memory, and is never read.
      const at::Tensor element = at::detail::empty_cpu({}, tensor.scalar_type());
      element.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), at::DimVector(tensor.sizes().size(), 0));
      return element;
    }
    is_drawn_ = is_drawn_ || storage->is_drawn;
    return real_view(tensor);
  }

  [[nodiscard]] bool all_have_values() const {
    if (fills_integers_) return true;
    bool all = true;
    for (const c10::IValue& argument : arguments_) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        const DatalessStorage* storage = dataless_storage(tensor);
        all = all && (storage == nullptr || (storage->has_values() && !is_lazy(tensor)));
      });
    }
    return all;
  }

  void run() {
    const c10::impl::ExcludeDispatchKeyGuard plain(untracked_keys());
    const c10::OperatorHandle op =
        is_random_ && private_draws_ != nullptr ? private_draws_->redirect(*op_, real_arguments_) : *op_;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &real_arguments_);
  }

  static c10::DispatchKeySet untracked_keys() {
    return (c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset).add(call_key);
  }

  void compute(const std::vector<at::Tensor>& results) {
    const bool is_uninitialised = short_name(op_->schema()).find("empty") != std::string_view::npos;
    if (!is_uninitialised) run();
    const std::vector<at::Tensor> real = is_uninitialised ? results : tensors_among(real_arguments_);
    const c10::impl::ExcludeDispatchKeyGuard plain(untracked_keys());
    for (std::size_t i = 0; i < std::min(results.size(), real.size()); ++i) {
      DatalessStorage* storage = dataless_storage(results[i]);
      // Where sizes depend on data, the rule gave an upper bound.
      if (storage == nullptr || storage->has_values() || !real[i].defined() || real[i].sizes() != results[i].sizes())
        continue;
      storage->give_values();
      storage->is_drawn = is_drawn_ || is_random_;
      if (!is_uninitialised) real_view(results[i]).copy_(real[i]);
      storage->account_for_values();
    }
  }

  const c10::OperatorHandle* op_;
  c10::ArrayRef<c10::IValue> arguments_;
  PrivateDraws* private_draws_;
  Stack real_arguments_;
  bool fills_integers_;
  bool is_known_ = false;
  bool is_random_ = false;
  bool is_drawn_ = false;
};

}  // namespace metafx::detail
