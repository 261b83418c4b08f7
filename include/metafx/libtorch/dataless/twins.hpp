#pragma once

// Data-less twins for the tensors that a trace meets, so that nothing it does reaches the originals.

#include <algorithm>
#include <memory>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class Twins {
 public:
  explicit Twins(std::shared_ptr<Ledger> ledger) : ledger_(std::move(ledger)) {}

  // Two things get past the dispatcher: set_data, which Module::to calls, and a custom autograd function's
  // edge to an original leaf. Both are undone here.
  ~Twins() {
    for (const auto& [impl, entry] : entries_) {
      if (!shares_storage(entry.original, entry.data))
        entry.original.unsafeGetTensorImpl()->shallow_copy_from(entry.data.getIntrusivePtr());
      if (!raw_gradient(entry.original).is_same(entry.gradient)) entry.original.mutable_grad() = entry.gradient;
    }
  }

  Twins(const Twins&) = delete;
  Twins& operator=(const Twins&) = delete;

  // Notes the state to which `original` is to be restored.
  void protect(const at::Tensor& original) { entry_of(original); }

  // The twin, and whether it has just been made. Twins share a storage where their originals do.
  std::pair<at::Tensor, bool> twin_of(const at::Tensor& original) {
    Entry& entry = entry_of(original);
    if (entry.twin.defined()) return {entry.twin, false};
    const MetaTensor meta = meta_of(original);
    c10::Storage& storage = storages_[original.storage().unsafeGetStorageImpl()];
    if (!storage) storage = make_storage(meta.storage_bytes, ledger_);
    entry.twin = make_dataless(meta, storage);
    if (meta.requires_grad) entry.twin.set_requires_grad(true);
    order_.push_back(&entry);
    return {entry.twin, true};
  }

  [[nodiscard]] bool has_twin(const at::Tensor& original) const {
    const auto found = entries_.find(original.unsafeGetTensorImpl());
    return found != entries_.end() && found->second.twin.defined();
  }

  [[nodiscard]] bool has_twin_storage(const at::Tensor& original) const {
    return storages_.contains(original.storage().unsafeGetStorageImpl());
  }

  // The gradients that the trace gave to originals instead of their twins.
  [[nodiscard]] std::vector<at::Tensor> stray_gradients() const {
    std::vector<at::Tensor> gradients;
    for (const Entry* entry : order_) {
      at::Tensor gradient = raw_gradient(entry->original);
      if (is_dataless(gradient) && !gradient.is_same(entry->gradient)) gradients.push_back(std::move(gradient));
    }
    return gradients;
  }

 private:
  struct Entry {
    at::Tensor original;
    at::Tensor data;
    at::Tensor gradient;
    at::Tensor twin;
  };

  // Tensor::grad() warns about a tensor that is no leaf.
  static at::Tensor raw_gradient(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl()->grad(); }

  Entry& entry_of(const at::Tensor& original) {
    const auto [found, is_new] = entries_.try_emplace(original.unsafeGetTensorImpl());
    if (is_new) found->second = {original, original.tensor_data(), raw_gradient(original), {}};
    return found->second;
  }

  std::shared_ptr<Ledger> ledger_;
  std::unordered_map<const c10::TensorImpl*, Entry> entries_;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages_;
  std::vector<const Entry*> order_;
};

}  // namespace metafx::detail
