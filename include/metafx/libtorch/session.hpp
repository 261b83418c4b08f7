#pragma once

// While a session lasts, LibTorch's dispatcher runs the calls of its thread without data.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <metafx/analysis/device_model.hpp>
#include <metafx/libtorch/cuda_autocast.hpp>
#include <metafx/libtorch/cuda_lowering.hpp>
#include <metafx/libtorch/hooks.hpp>
#include <metafx/libtorch/kernel.hpp>
#include <metafx/libtorch/known_values.hpp>
#include <metafx/libtorch/twins.hpp>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// What a session needs to know of an operator.
struct OperatorFacts {
  // Its CPU implementation is calls of other operators, above autograd.
  bool is_composite = false;
  // Its CPU kernel is calls of other operators, below autograd.
  bool has_composite_kernel = false;
  bool has_meta_kernel = false;
  bool returns_tensors = false;
};

// One call as a listener sees it. The arguments, and later the results, are at the top of the stack.
struct DispatchedCall {
  const c10::FunctionSchema& schema;
  const OperatorFacts& facts;
  const Stack& stack;
  // Made by the program itself, not by another operator.
  bool is_outermost;

  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments() const {
    return torch::jit::last(stack, schema.arguments().size());
  }
  [[nodiscard]] c10::ArrayRef<c10::IValue> results() const { return torch::jit::last(stack, schema.returns().size()); }
};

// Hears what a session does. It is virtual because the dispatcher's hooks are registered once per process.
class SessionListener : public TraceEvents {
 public:
  virtual void on_twin(const at::Tensor& original, const at::Tensor& twin) = 0;
  // Must call `proceed` once.
  virtual void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) = 0;
  virtual void on_kernel(BoundCall call, const std::vector<at::Tensor>& results) = 0;
};

class Session final : Interceptor {
 public:
  explicit Session(const OpTable& table, SessionListener* listener = nullptr, const AnyDevice& device = {})
      : table_(&table),
        listener_(listener),
        device_(device.kind),
        capability_(device.compute_capability),
        hooks_({.session = this, .events = listener}) {}

  [[nodiscard]] const OpTable& table() const { return *table_; }
  [[nodiscard]] const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  Twins& twins() { return twins_; }
  // Whether an operator is running, as opposed to the program's own code.
  [[nodiscard]] bool in_call() const { return in_call_; }

  // Whether the session may use `tensor` as it is. One that records nothing may use any data-less tensor.
  [[nodiscard]] bool owns(const at::Tensor& tensor) const {
    const DatalessStorage* storage = dataless_storage(tensor);
    return storage != nullptr && (listener_ == nullptr || storage->belongs_to(ledger_));
  }

  // `tensor`, or its twin if the session does not own it.
  at::Tensor adopt(const at::Tensor& tensor) {
    if (!tensor.defined() || owns(tensor)) return tensor;
    const auto [twin, is_new] = twins_.twin_of(tensor);
    if (is_new) copy_values(tensor, twin);
    seal(twin);
    if (is_new && listener_ != nullptr) listener_->on_twin(tensor, twin);
    return twin;
  }

 private:
  // On a backend key an operator's composite kernel outranks the fallback, so each needs a kernel of its own.
  // That is registered when the operator is first called: doing it for all would take 70 ms.
  static OperatorFacts study(const c10::OperatorHandle& op) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    using Key = c10::DispatchKey;
    const bool has_cpu = op.hasKernelForDispatchKey(Key::CPU) || is_fused_only_on_cuda(op.schema());
    const bool has_explicit = op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd) ||
                              op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional);
    if ((has_cpu || has_explicit) && !op.hasKernelForDispatchKey(kernel_key)) {
      const auto kernel = c10::KernelFunction::makeFromBoxedFunction<&kernel_hook>();
      keep_forever(c10::Dispatcher::singleton().registerImpl(op.operator_name(), kernel_key, kernel, std::nullopt,
                                                             nullptr, "metafx"));
    }
    return {.is_composite = !has_cpu && !has_explicit && op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd),
            .has_composite_kernel = !has_cpu && has_explicit,
            .has_meta_kernel = op.hasKernelForDispatchKey(Key::Meta),
            .returns_tensors = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
              return is_tensor_type(*result.type()) || is_tensor_list_type(*result.type());
            })};
  }

  // It gets a kernel, for the sake of its derivative. For the CPU, its composite is then called by hand.
  static bool is_fused_only_on_cuda(const c10::FunctionSchema& schema) {
    return schema.name() == "aten::_fused_rms_norm";
  }

  // Makes the call if the device decides how, and otherwise leaves in `keys` those that are still to see it.
  bool call_for_device(const c10::OperatorHandle& op, c10::DispatchKeySet& keys, Stack& stack) const {
    if (device_ == Device::CPU) {
      if (!is_fused_only_on_cuda(op.schema())) return false;
      op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
      return true;
    }
    if (at::autocast::is_autocast_enabled(at::kCPU) && run_under_cuda_autocast(op, stack)) return true;
    keys = keys.remove(c10::DispatchKey::AutocastCPU);
    return CudaLowering::run(op.schema(), stack, capability_);
  }

  const OperatorFacts& facts_of(const c10::OperatorHandle& op) {
    const auto found = facts_.find(&op.schema());
    return found != facts_.end() ? found->second : facts_.emplace(&op.schema(), study(op)).first->second;
  }

  void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) override {
    const OperatorFacts& facts = facts_of(op);
    const auto arguments = std::span(stack).last(op.schema().arguments().size());
    bool has_dataless = false;
    bool has_foreign = false;
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (!is_wrapped_number(tensor)) (owns(tensor) ? has_dataless : has_foreign) = true;
      });
    }
    if (has_foreign) {
      for (c10::IValue& argument : arguments) {
        replace_tensors(argument,
                        [&](const at::Tensor& tensor) { return is_wrapped_number(tensor) ? tensor : adopt(tensor); });
      }
      return op.callBoxed(stack);  // the dispatcher must work out the keys again
    }

    const DispatchedCall call{op.schema(), facts, stack, !in_call_};
    const auto run = [&] {
      if (has_dataless && call_for_device(op, keys, stack)) return;
      if (has_dataless ? reads_data_itself(call) : facts.returns_tensors && !facts.is_composite) {
        kernel(op, stack);  // no argument would lead the dispatcher to our kernel
      } else if (has_dataless || facts.is_composite) {
        op.redispatchBoxed(below_call_key(keys), &stack);
      } else {
        const Untraced untraced;
        op.redispatchBoxed(below_call_key(keys), &stack);
      }
    };
    const auto proceed = [&] {
      const auto leave = c10::make_scope_exit([this, outer = std::exchange(in_call_, true)] { in_call_ = outer; });
      CallWatcher* watcher = call.is_outermost ? current_hooks().watcher : nullptr;
      watcher != nullptr ? watcher->watch(op.schema(), stack, run) : run();
    };
    listener_ != nullptr ? listener_->on_call(call, proceed) : proceed();
  }

  // Where it needs no gradient, this composite runs a kernel without going through the dispatcher.
  static bool reads_data_itself(const DispatchedCall& call) {
    return call.schema.name() == "aten::max_pool1d" &&
           !(at::GradMode::is_enabled() && call.arguments()[0].toTensor().requires_grad());
  }

  void kernel(const c10::OperatorHandle& op, Stack& stack) override {
    const c10::FunctionSchema& schema = op.schema();
    const OperatorFacts& facts = facts_of(op);
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    KnownValues values(op, arguments);
    if (values.are_all_known() && !facts.returns_tensors && !schema.returns().empty()) return values.answer(stack);
    if (schema.name() == "aten::equal") return answer_equal(stack);
    BoundCall call = bind_call(*table_, schema, arguments);
    if (!call.op.is_typed() && facts.has_composite_kernel && !facts.has_meta_kernel) {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    }
    if (!call.op.is_typed()) require_meta_kernel(schema, facts);

    Stack results = call.op.is_typed() ? results_by_rule(schema, call, device_, ledger_)
                                       : MetaKernelCall(ledger_).run(op, arguments.vec());
    values.pass_on(results);
    for (const c10::IValue& result : results) for_each_tensor(result, seal);
    if (listener_ != nullptr) listener_->on_kernel(std::move(call), tensors_among(results));
    torch::jit::drop(stack, arguments.size());
    for (c10::IValue& result : results) stack.push_back(std::move(result));
  }

  // MultiheadAttention asks this to learn whether it can fuse its projections. Distinct tensors are taken to differ.
  static void answer_equal(Stack& stack) {
    const at::Tensor second = torch::jit::pop(stack).toTensor();
    const at::Tensor first = torch::jit::pop(stack).toTensor();
    stack.emplace_back(shares_storage(first, second) && same_geometry(meta_of(first), meta_of(second)));
  }

  static void require_meta_kernel(const c10::FunctionSchema& schema, const OperatorFacts& facts) {
    require<Error>(facts.returns_tensors || schema.returns().empty(), "it needs the data of a tensor (in ",
                   short_name(schema),
                   "), and a trace has none: branch on sizes, use torch::where, or pass the value as a plain argument");
    require<Error>(facts.has_meta_kernel, "the kernel ", schema.operator_name(),
                   " has no shape rule in the op set and no meta kernel in LibTorch: add an op for it to the set");
  }

  const OpTable* table_;
  SessionListener* listener_;
  // Whose kernels are chosen. The tensors are on the CPU all the same.
  Device device_;
  int capability_;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  Twins twins_{ledger_};
  std::unordered_map<const c10::FunctionSchema*, OperatorFacts> facts_;
  bool in_call_ = false;
  HookScope hooks_;
};

}  // namespace metafx::detail
