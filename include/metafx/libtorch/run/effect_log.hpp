#pragma once

// What a part of a program does to the world around it, so that it can be run again as if for the first time.

#include <ATen/Context.h>
#include <ATen/core/Generator.h>

#include <algorithm>
#include <cstdint>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <mutex>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

namespace metafx::detail {

struct SideEffects {
  struct Write {
    // It has a version counter of its own, so that putting values back does not alarm autograd.
    at::Tensor target;
    at::Tensor values;
  };
  struct Draw {
    at::Generator generator;
    at::Generator state;
  };
  struct Read {
    c10::VariableVersion counter;
    std::uint32_t version;
  };

  // As they were before that part ran.
  std::vector<Write> writes{};
  std::vector<Draw> draws{};
  // The tensors from outside that it read and did not write.
  std::vector<Read> reads{};

  // The same tensors and generators as they are now.
  [[nodiscard]] SideEffects now() const {
    SideEffects current;
    for (const Write& write : writes) current.writes.push_back({write.target, write.target.clone()});
    for (const Draw& draw : draws) current.draws.push_back({draw.generator, state_of(draw.generator)});
    return current;
  }

  void restore() const {
    for (const Write& write : writes | std::views::reverse) write.target.copy_(write.values);
    const Untraced untraced;
    for (Draw draw : draws) {
      const at::Tensor state = draw.state.get_state();
      const std::scoped_lock lock(draw.generator.mutex());
      draw.generator.set_state(state);
    }
  }

  // Runs `body` in the world as it was, and then puts back the present.
  void restore_during(c10::function_ref<void()> body) const {
    const SideEffects current = now();
    restore();
    try {
      body();
    } catch (...) {
      current.restore();
      throw;
    }
    current.restore();
  }

  void note_generator(const at::Generator& generator) {
    if (std::ranges::find(draws, generator, &Draw::generator) == draws.end())
      draws.push_back({generator, state_of(generator)});
  }

  [[nodiscard]] bool are_reads_unchanged() const {
    return std::ranges::all_of(reads, [](const Read& read) { return read.counter.current_version() == read.version; });
  }

  static at::Generator state_of(at::Generator generator) {
    const std::scoped_lock lock(generator.mutex());
    return generator.clone();
  }
};

// Puts back the CPU's generator, and those that it is shown, as they were.
class RandomStateGuard {
 public:
  RandomStateGuard() { state_.note_generator(at::globalContext().defaultGenerator(at::kCPU)); }
  ~RandomStateGuard() { state_.restore(); }
  RandomStateGuard(const RandomStateGuard&) = delete;
  RandomStateGuard& operator=(const RandomStateGuard&) = delete;

  void note(const c10::IValue& argument) {
    if (argument.isGenerator()) state_.note_generator(argument.toGenerator());
  }

 private:
  SideEffects state_;
};

// Watches the calls of its thread while it lives.
class EffectLog final : CallWatcher {
 public:
  using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

  EffectLog() : outer_(current_hooks()), scope_({outer_.session, outer_.events, this}) { note_device(at::kCPU); }

  SideEffects take_effects() {
    for (const auto& [storage, read] : reads_) {
      if (!written_storages_.contains(storage)) effects_.reads.push_back(read);
    }
    return std::move(effects_);
  }

  // The tensors from outside that were written.
  [[nodiscard]] const std::vector<at::Tensor>& written() const { return written_; }
  // The storages that were made.
  [[nodiscard]] auto made() const { return made_ | std::views::values; }

 private:
  static c10::StorageImpl* storage_of(const at::Tensor& tensor) {
    return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
  }

  void watch(const c10::FunctionSchema& schema, const Stack& stack, c10::function_ref<void()> run) override {
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    std::vector<const c10::StorageImpl*> given;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isDevice()) note_device(arguments[i].toDevice());
      if (arguments[i].isGenerator() && outer_.session == nullptr) effects_.note_generator(arguments[i].toGenerator());
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        note_device(tensor.device());
        c10::StorageImpl* storage = storage_of(tensor);
        given.push_back(storage);
        if (storage == nullptr || made_.contains(storage) || is_wrapped_number(tensor)) return;
        if (may_write(schema, i, arguments)) {
          note_write(tensor);
        } else {
          note_read(tensor);
        }
      });
    }
    run_watched(outer_.watcher, schema, stack, run);
    for (const at::Tensor& result : tensors_among(torch::jit::last(stack, schema.returns().size()))) {
      c10::StorageImpl* storage = result.defined() ? storage_of(result) : nullptr;
      if (storage == nullptr || std::ranges::find(given, storage) != given.end()) continue;
      made_.try_emplace(storage, c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage));
    }
  }

  void note_write(const at::Tensor& tensor) {
    written_storages_.insert(storage_of(tensor));
    written_.push_back(tensor);
    const at::Tensor target = tensor.variable_data();
    effects_.writes.push_back({target, target.clone()});
  }

  void note_read(const at::Tensor& tensor) {
    const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
    if (counter.enabled())
      reads_.try_emplace(storage_of(tensor), SideEffects::Read{counter, counter.current_version()});
  }

  void note_device(at::Device device) {
    if (device.is_meta() || std::ranges::find(devices_, device) != devices_.end()) return;
    devices_.push_back(device);
    effects_.note_generator(outer_.session != nullptr ? outer_.session->generator()
                                                      : at::globalContext().defaultGenerator(device));
  }

  Hooks outer_;
  SideEffects effects_;
  std::unordered_map<const c10::StorageImpl*, WeakStorage> made_;
  std::unordered_map<const c10::StorageImpl*, SideEffects::Read> reads_;
  std::unordered_set<const c10::StorageImpl*> written_storages_;
  std::vector<at::Tensor> written_;
  std::vector<at::Device> devices_;
  HookScope scope_;
};

}  // namespace metafx::detail
