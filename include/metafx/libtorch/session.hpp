#pragma once

// While a session lasts, LibTorch's dispatcher runs the calls of its thread without data.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <metafx/libtorch/kernel.hpp>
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
class SessionListener {
 public:
  SessionListener() = default;
  SessionListener(const SessionListener&) = delete;
  SessionListener& operator=(const SessionListener&) = delete;
  virtual ~SessionListener() = default;

  virtual void on_twin(const at::Tensor& original, const at::Tensor& twin) = 0;
  // Must call `proceed` once.
  virtual void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) = 0;
  virtual void on_kernel(BoundCall call, const std::vector<at::Tensor>& results) = 0;
};

class Session {
 public:
  explicit Session(const OpTable& table, SessionListener* listener = nullptr)
      : table_(&table), listener_(listener), slot_(slot_kind(), std::make_shared<Slot>(this)) {
    install_hooks();
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() = default;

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
    if (is_new && listener_ != nullptr) listener_->on_twin(tensor, twin);
    return twin;
  }

 private:
  // The slot is in libc10, so every shared library that includes this header finds the same session.
  struct Slot : c10::DebugInfoBase {
    explicit Slot(Session* owner) : session(owner) {}
    Session* session;
  };

  static c10::DebugInfoKind slot_kind() { return c10::DebugInfoKind::TEST_INFO_2; }

  static Session* current() {
    const auto* slot = dynamic_cast<const Slot*>(c10::ThreadLocalDebugInfo::get(slot_kind()));
    return slot != nullptr ? slot->session : nullptr;
  }

  static c10::DispatchKeySet below_call_key(c10::DispatchKeySet keys) {
    return keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, call_key);
  }

  static void call_hook(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    Session* session = current();
    session != nullptr ? session->call(op, keys, *stack) : op.redispatchBoxed(below_call_key(keys), stack);
  }

  static void kernel_hook(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    Session* session = current();
    require<Error>(session != nullptr, short_name(op.schema()),
                   " was given a tensor without data, which can be used only in a trace or under a NoDataGuard");
    session->kernel(op, *stack);
  }

  // Registrations last as long as the process, and a marker operator tells other libraries that they exist.
  static void keep_forever(c10::RegistrationHandleRAII registration) {
    static auto* const kept = new std::vector<c10::RegistrationHandleRAII>;
    kept->push_back(std::move(registration));
  }

  static void install_hooks() {
    [[maybe_unused]] static const bool installed = [] {
      c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
      if (dispatcher.findOp({"metafx::installed", ""})) return true;
      for (const c10::DispatchKey key : {call_key, kernel_key}) {
        require<Error>(!dispatcher.hasBackendFallbackForDispatchKey(key), "another library owns the dispatch key ",
                       key);
      }
      using c10::KernelFunction;
      keep_forever(
          dispatcher.registerFallback(call_key, KernelFunction::makeFromBoxedFunction<&call_hook>(), "metafx"));
      keep_forever(
          dispatcher.registerFallback(kernel_key, KernelFunction::makeFromBoxedFunction<&kernel_hook>(), "metafx"));
      // Custom operators without a derivative behave as they do on the CPU.
      static auto* const autograd =
          new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::AutogradPrivateUse3, __FILE__, __LINE__);
      autograd->fallback(torch::autograd::basicAutogradNotImplementedFallback());
      keep_forever(dispatcher.registerDef(torch::schema("metafx::installed() -> ()"), "metafx"));
      return true;
    }();
  }

  // On a backend key an operator's composite kernel outranks the fallback, so each needs a kernel of its own.
  // That is registered when the operator is first called: doing it for all would take 70 ms.
  static OperatorFacts study(const c10::OperatorHandle& op) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    using Key = c10::DispatchKey;
    const bool has_cpu = op.hasKernelForDispatchKey(Key::CPU);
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

  const OperatorFacts& facts_of(const c10::OperatorHandle& op) {
    const auto found = facts_.find(&op.schema());
    return found != facts_.end() ? found->second : facts_.emplace(&op.schema(), study(op)).first->second;
  }

  void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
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
    const auto proceed = [&] {
      const auto leave = c10::make_scope_exit([this, outer = std::exchange(in_call_, true)] { in_call_ = outer; });
      if (has_dataless ? reads_data_itself(call) : facts.returns_tensors && !facts.is_composite) {
        kernel(op, stack);  // no argument would lead the dispatcher to our kernel
      } else if (has_dataless || facts.is_composite) {
        op.redispatchBoxed(below_call_key(keys), &stack);
      } else {
        const c10::impl::ExcludeDispatchKeyGuard untraced(call_key);
        op.redispatchBoxed(below_call_key(keys), &stack);
      }
    };
    listener_ != nullptr ? listener_->on_call(call, proceed) : proceed();
  }

  // Where it needs no gradient, this composite runs a kernel without going through the dispatcher.
  static bool reads_data_itself(const DispatchedCall& call) {
    return call.schema.name() == "aten::max_pool1d" &&
           !(at::GradMode::is_enabled() && call.arguments()[0].toTensor().requires_grad());
  }

  void kernel(const c10::OperatorHandle& op, Stack& stack) {
    const c10::FunctionSchema& schema = op.schema();
    const OperatorFacts& facts = facts_of(op);
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    if (schema.name() == "aten::equal") return answer_equal(stack);
    BoundCall call = bind_call(*table_, schema, arguments);
    if (!call.op.is_typed() && facts.has_composite_kernel && !facts.has_meta_kernel) {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    }
    if (!call.op.is_typed()) require_meta_kernel(schema, facts);

    Stack results =
        call.op.is_typed() ? results_by_rule(schema, call, ledger_) : MetaKernelCall(ledger_).run(op, arguments.vec());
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
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  Twins twins_{ledger_};
  std::unordered_map<const c10::FunctionSchema*, OperatorFacts> facts_;
  bool in_call_ = false;
  c10::DebugInfoGuard slot_;
  c10::impl::IncludeDispatchKeyGuard key_{call_key};
};

}  // namespace metafx::detail
