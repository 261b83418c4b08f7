#pragma once

// The two hooks that metafx has in LibTorch's dispatcher, and what they hand each call to on the current thread.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>
#include <torch/library.h>

#include <cstddef>
#include <memory>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/support/error.hpp>
#include <metafx/support/exact_cast.hpp>
#include <metafx/support/text.hpp>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// Carried by data-less tensors. It is below autograd, so it sees the kernels that would run.
inline constexpr c10::DispatchKey kernel_key = c10::DispatchKey::PrivateUse3;
// Set on a thread. It is above autocast and autograd, so it sees every call whole.
inline constexpr c10::DispatchKey call_key = c10::DispatchKey::DeferredInit;

// The hooks point to these, so they stay where they are.
class Pinned {
 public:
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  virtual ~Pinned() = default;
};

// Runs calls in the dispatcher's place.
class Interceptor : public Pinned {
 public:
  virtual void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) = 0;
  virtual void kernel(const c10::OperatorHandle& op, Stack& stack) = 0;
  // That from which its random kernels draw by default.
  virtual at::Generator generator() = 0;
  // Whether the call goes to autograd and a kernel as it is, and is not turned into others.
  virtual bool is_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys) = 0;
};

// Sees the calls that the program itself makes, with or without data.
class CallWatcher : public Pinned {
 public:
  // Must call `run` once, which replaces the arguments at the top of `stack` by the results.
  virtual void watch(const c10::FunctionSchema& schema, const Stack& stack, c10::function_ref<void()> run) = 0;
};

inline void run_watched(CallWatcher* watcher, const c10::FunctionSchema& schema, const Stack& stack, const auto& run) {
  if (watcher != nullptr) {
    watcher->watch(schema, stack, run);
  } else {
    run();
  }
}

// Sees the calls that are left once composites and autocast have made theirs.
class KernelWatcher : public Pinned {
 public:
  // As `CallWatcher::watch`.
  virtual void watch(const c10::OperatorHandle& op, const Stack& stack, c10::function_ref<void()> run) = 0;
  // For one tensor that autograd is about to save.
  virtual std::unique_ptr<torch::autograd::SavedVariableHooks> saved_tensor_hooks() = 0;
};

// What a program tells the trace that it runs in.
class TraceEvents : public Pinned {
 public:
  // A module is known by its address or, if that is null, by its name within the current one.
  virtual void enter_module(const void* /*module*/, std::string_view /*name*/) {}
  virtual void leave_module() {}

  // If not, a checkpoint has only to call its function.
  [[nodiscard]] virtual bool runs_backward() const = 0;
  // Returns a number for the checkpoint. `kept` is what it holds until backward.
  virtual std::size_t enter_checkpoint() = 0;
  virtual void leave_checkpoint(std::size_t checkpoint, std::span<const at::Tensor> kept) = 0;
  virtual void replay_checkpoint(std::size_t /*checkpoint*/, c10::function_ref<void()> replay) { replay(); }

  [[nodiscard]] virtual bool can_replay_kernels() const { return false; }
  // A number for the latest call, under which one of its kernels can later be run again.
  [[nodiscard]] virtual std::size_t latest_call() const { return 0; }
  virtual void replay_kernel(std::size_t /*call*/, c10::function_ref<void()> replay) { replay(); }
};

struct Hooks {
  Interceptor* session = nullptr;
  TraceEvents* events = nullptr;
  CallWatcher* watcher = nullptr;
  KernelWatcher* kernels = nullptr;
};

// The slot is in libc10, so every shared library that includes this header finds the same hooks.
struct HookSlot final : c10::DebugInfoBase {
  explicit HookSlot(const Hooks& held) : hooks(held) {}
  static c10::DebugInfoKind kind() { return c10::DebugInfoKind::TEST_INFO_2; }

  Hooks hooks;
};

inline Hooks current_hooks() {
  const auto* slot = if_exactly<const HookSlot>(c10::ThreadLocalDebugInfo::get(HookSlot::kind()));
  return slot != nullptr ? slot->hooks : Hooks{};
}

// While it lives, the thread's calls reach no hook but that of data-less tensors.
struct Untraced {
  c10::impl::ExcludeDispatchKeyGuard guard{call_key};
};

inline c10::DispatchKeySet below_call_key(c10::DispatchKeySet keys) {
  return keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, call_key);
}

// A trace adds kernels to operators, and LibTorch lets another thread ask for an operator's kernels meanwhile.
[[nodiscard]] inline auto lock_kernel_tables() {
  static std::mutex mutex;
  return std::scoped_lock(mutex);
}

inline bool is_real_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys) {
  using Key = c10::DispatchKey;
  if (keys.has_any(c10::autocast_dispatch_keyset)) return false;
  const auto lock = lock_kernel_tables();
  return !op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd) ||
         op.hasKernelForDispatchKey(c10::toRuntimePerBackendFunctionalityKey(Key::Dense, keys.highestBackendKey()));
}

inline void call_hook(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Hooks hooks = current_hooks();
  const auto redispatch = [&] { op.redispatchBoxed(below_call_key(keys), stack); };
  const auto run = [&] {
    if (hooks.session != nullptr) return hooks.session->call(op, keys, *stack);
    const Untraced inner_calls;
    run_watched(hooks.watcher, op.schema(), *stack, redispatch);
  };
  if (hooks.kernels == nullptr) return run();
  if (hooks.session != nullptr ? hooks.session->is_kernel(op, keys) : is_real_kernel(op, keys))
    return hooks.kernels->watch(op, *stack, run);
  if (hooks.session != nullptr) return run();
  redispatch();
}

inline void kernel_hook(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
  Interceptor* session = current_hooks().session;
  require<Error>(
      session != nullptr, after_last(op.schema().name(), "aten::"),
      " was given a tensor without data, which can be used only in a trace or under a NoDataGuard, or on the "
      "thread of a simulation while that lasts. If a model stored it meanwhile, reset that member; if an optimizer "
      "did, "
      "pass that to simulate");
  session->kernel(op, *stack);
}

// The dispatcher will point into this shared library, so dlclose must leave it.
inline void pin_this_library() {
  static const char anchor = 0;
  Dl_info library{};
  if (dladdr(&anchor, &library) != 0) dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

// Registrations last as long as the process, and a marker operator tells other libraries that they exist.
inline void keep_forever(c10::RegistrationHandleRAII registration) {
  static auto* const kept = (pin_this_library(), new std::vector<c10::RegistrationHandleRAII>);
  kept->push_back(std::move(registration));
}

inline void install_hooks() {
  [[maybe_unused]] static const bool installed = [] {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    if (dispatcher.findOp({"metafx::installed", ""})) return true;
    for (const c10::DispatchKey key : {call_key, kernel_key}) {
      require<Error>(!dispatcher.hasBackendFallbackForDispatchKey(key), "another library owns the dispatch key ", key);
    }
    using c10::KernelFunction;
    keep_forever(dispatcher.registerFallback(call_key, KernelFunction::makeFromBoxedFunction<&call_hook>(), "metafx"));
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

// Sets the thread's hooks for one scope.
class HookScope {
 public:
  explicit HookScope(const Hooks& hooks) : slot_(HookSlot::kind(), std::make_shared<HookSlot>(hooks)) {
    install_hooks();
  }

 private:
  c10::DebugInfoGuard slot_;
  c10::impl::IncludeDispatchKeyGuard key_{call_key};
};

}  // namespace metafx::detail
