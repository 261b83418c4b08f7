#pragma once

#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/capture/kernel_log.hpp>
#include <metafx/libtorch/capture/save_probe.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// Finds the storages that autograd keeps for backward, and notes them in the log.
class SaveTracker {
 public:
  SaveTracker(KernelLog& log, const Ledger& ledger) : log_(&log), ledger_(&ledger) {}

  [[nodiscard]] std::size_t count() const { return saves().size(); }

  void note(StorageId storage, NodeId by) {
    const auto index = static_cast<std::size_t>(storage);
    const auto value = log_->first_value_in(storage);
    if (index >= last_saver_.size()) last_saver_.resize(2 * (index + 1));
    if (value && std::exchange(last_saver_[index], by) != by) saves().push_back({*value, by});
  }

  // Makes a call of forward, and charges what it saves to `by`.
  void watch(const DispatchedCall& call, NodeId by, c10::function_ref<void()> proceed) {
    const std::size_t first_new = ledger_->size();
    if (SaveProbe::could_save(call)) {
      const SaveProbe probe(call.arguments());
      proceed();
      probe.report_saved(call.results(), [&](const at::Tensor& tensor) { note(storage_id(tensor), by); });
    } else {
      proceed();
    }
    if (call.is_outermost) note_survivors(first_new, call.results(), by);
  }

  // Keeps only the first `count`.
  void truncate(std::size_t count) {
    for (; saves().size() > count; saves().pop_back())
      last_saver_[static_cast<std::size_t>(storage_of(saves().back()))].reset();
  }

  // What only a cache held, such as autocast's, looked like a save.
  void forget_those_freed_by(c10::function_ref<void()> clear_cache) {
    const std::vector<StorageId> freed = storages_freed_by(clear_cache);
    std::erase_if(saves(), [&](const Save& save) { return std::ranges::binary_search(freed, storage_of(save)); });
  }

  // What backward frees, autograd held. This finds what custom functions save, which no probe sees.
  void note_those_freed_by(c10::function_ref<void()> backward) {
    for (const StorageId storage : storages_freed_by(backward)) note_if_new(storage);
  }

  // Charges a save that no probe saw to the node that made the storage.
  void note_if_new(StorageId storage) {
    const auto index = static_cast<std::size_t>(storage);
    const bool is_noted = index < last_saver_.size() && last_saver_[index];
    const auto value = log_->first_value_in(storage);
    if (!is_noted && value) note(storage, log_->graph().node(value->node).origin());
  }

 private:
  [[nodiscard]] std::vector<Save>& saves() const { return log_->annotations().saves; }
  [[nodiscard]] StorageId storage_of(const Save& save) const { return log_->graph().metadata(save.value).storage; }

  // In ascending order.
  [[nodiscard]] std::vector<StorageId> storages_freed_by(c10::function_ref<void()> action) const {
    std::vector<StorageId> storages;
    for (std::size_t id = 0; id < ledger_->size(); ++id) {
      if ((*ledger_)[id].alive) storages.push_back(static_cast<StorageId>(id));
    }
    action();
    std::erase_if(storages, [&](StorageId id) { return (*ledger_)[static_cast<std::size_t>(id)].alive; });
    return storages;
  }

  // What a call made, and neither returned nor freed, autograd holds.
  void note_survivors(std::size_t first_new, c10::ArrayRef<c10::IValue> results, NodeId by) {
    for (std::size_t id = first_new; id < ledger_->size(); ++id) {
      const auto storage = static_cast<StorageId>(id);
      bool is_held = (*ledger_)[id].alive;
      for (const c10::IValue& result : results) {
        for_each_tensor(result, [&](const at::Tensor& tensor) { is_held = is_held && storage_id(tensor) != storage; });
      }
      if (is_held) note(storage, by);
    }
  }

  KernelLog* log_;
  const Ledger* ledger_;
  // By storage.
  std::vector<std::optional<NodeId>> last_saver_;
};

}  // namespace metafx::detail
