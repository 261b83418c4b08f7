#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/run/offload.hpp>
#endif

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/function_hook.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <metafx/libtorch/run/effect_log.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <metafx/support/compiled.hpp>
#include <mutex>
#include <utility>
#include <vector>

namespace metafx::detail {

// Autograd's tensors stay as they are: it is their storages that are emptied and filled again.
class HostCopies {
 public:
  void take(const c10::intrusive_ptr<c10::StorageImpl>& storage) {
    const Untraced untraced;
    const at::Device device = storage->device();
    const at::Tensor bytes = bytes_of(storage);
    const at::Tensor host = at::empty(bytes.sizes(), at::dtype(at::kByte).pinned_memory(device.is_cuda()));
    host.copy_(bytes, true);
    storage->set_data_ptr_noswap(c10::DataPtr(nullptr, device));
    copies_.emplace_back(storage, host);
  }

  void give_back() {
    const std::scoped_lock lock(mutex_);
    const Untraced untraced;
    for (const auto& [weak, host] : std::exchange(copies_, {})) {
      const c10::intrusive_ptr<c10::StorageImpl> storage = weak.lock();
      if (!storage) continue;
      const c10::DeviceGuard on_its_device(storage->device());
      storage->set_data_ptr_noswap(storage->allocator()->allocate(storage->nbytes()));
      bytes_of(storage).copy_(host, true);
    }
  }

 private:
  static at::Tensor bytes_of(const c10::intrusive_ptr<c10::StorageImpl>& storage) {
    return at::empty({0}, at::dtype(at::kByte).device(storage->device())).set_(c10::Storage(storage));
  }

  std::mutex mutex_;
  std::vector<std::pair<EffectLog::WeakStorage, at::Tensor>> copies_;
};

struct GiveBack final : torch::autograd::FunctionPreHook {
  explicit GiveBack(std::shared_ptr<HostCopies> held) : copies(std::move(held)) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients) override {
    copies->give_back();
    return gradients;
  }

  std::shared_ptr<HostCopies> copies;
};

METAFX_INLINE std::vector<at::Tensor> run_offloaded(const std::function<std::vector<at::Tensor>()>& function,
                                                    bool also_from_cpu) {
  if (!at::GradMode::is_enabled() || current_hooks().session != nullptr) return function();
  SequenceRange range;
  std::vector<at::Tensor> results;
  std::vector<EffectLog::WeakStorage> made;
  {
    const EffectLog log;
    results = function();
    range.end();
    made.assign(log.made().begin(), log.made().end());
  }
  const auto copies = std::make_shared<HostCopies>();
  for (const EffectLog::WeakStorage& weak : made) {
    const c10::intrusive_ptr<c10::StorageImpl> storage = weak.lock();
    if (!storage || storage->allocator() == nullptr || storage->device().is_meta() ||
        (storage->device().is_cpu() && !also_from_cpu))
      continue;
    const auto is_in_it = [&](const at::Tensor& result) {
      return result.storage().unsafeGetStorageImpl() == storage.get();
    };
    if (std::ranges::none_of(results, is_in_it)) copies->take(storage);
  }
  for (AutogradNode* node : nodes_behind(results, [&](const AutogradNode* node) { return range.made(node); })) {
    node->add_pre_hook(std::make_unique<GiveBack>(copies));
  }
  return results;
}

}  // namespace metafx::detail
