#pragma once

// Tensors that LibTorch takes for ordinary CPU tensors, but that have no data.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <metafx/ir/value.hpp>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/support/exact_cast.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// When each data-less storage of one trace would have been freed.
class Ledger {
 public:
  struct Entry {
    bool alive = true;
    NodeId freed_after = NodeId::None;
  };

  StorageId open() {
    entries_.emplace_back();
    return static_cast<StorageId>(entries_.size() - 1);
  }
  void close(StorageId id) { entries_[static_cast<std::size_t>(id)] = {.alive = false, .freed_after = latest_kernel_}; }
  void advance_to(NodeId kernel) { latest_kernel_ = kernel; }

  [[nodiscard]] const Entry& operator[](std::size_t id) const { return entries_[id]; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  std::vector<Entry> entries_{{.alive = false}};  // the first id is StorageId::New
  NodeId latest_kernel_ = NodeId::None;
};

class DatalessStorage final : public c10::StorageImpl {
 public:
  DatalessStorage(Int bytes, const std::shared_ptr<Ledger>& ledger)
      : c10::StorageImpl(use_byte_size_t(), bytes, c10::DataPtr(nullptr, at::kCPU), nullptr, false),
        ledger_(ledger),
        id_(ledger->open()) {}
  ~DatalessStorage() override { close(); }

  DatalessStorage(const DatalessStorage&) = delete;
  DatalessStorage& operator=(const DatalessStorage&) = delete;

  // Called in the place of the destructor while weak references remain.
  void release_resources() override {
    close();
    c10::StorageImpl::release_resources();
  }

  [[nodiscard]] StorageId id() const { return id_; }

  [[nodiscard]] bool belongs_to(const std::shared_ptr<Ledger>& ledger) const {
    return !ledger_.owner_before(ledger) && !ledger.owner_before(ledger_);
  }

  // Growing a storage frees one block and allocates another.
  void reallocate(Int bytes, const std::shared_ptr<Ledger>& ledger) {
    close();
    ledger_ = ledger;
    id_ = ledger->open();
    set_nbytes(to_index(bytes));
    forget_values();
  }

  // A small constant keeps its values, where the program can also reach them through a pointer.
  [[nodiscard]] bool has_values() const { return has_values_; }
  [[nodiscard]] bool could_have_values() const {
    return nbytes() <= most_bytes_with_values && values_.empty() && !is_sealed_;
  }
  std::span<std::byte> values() { return values_; }

  // Without `given` ones, the values are a pattern that no program writes by chance, so that a write through a pointer
  // shows.
  void give_values(const void* given = nullptr) {
    values_.resize(std::max<std::size_t>(nbytes(), 1));
    if (given != nullptr) {
      std::memcpy(values_.data(), given, nbytes());
    } else {
      for (std::size_t i = 0; i < values_.size(); ++i) values_[i] = static_cast<std::byte>(0xa5 + (i * 29));
    }
    set_data_ptr_noswap(c10::DataPtr(values_.data(), at::kCPU));
    has_values_ = true;
    account_for_values();
  }

  // Before 2.13 LibTorch cannot take back the error below, so a new storage gets it only once it has got no values.
  void seal() {
    if (!has_values_ && !is_sealed_) forget_values();
  }

  // The bytes stay, since the program may still have a pointer to them.
  void forget_values() {
    has_values_ = false;
    is_sealed_ = true;
    release_data_and_set_meta_custom_data_ptr_error_msg_(
        "a tensor without data was read or written: in a trace or under a NoDataGuard, only constants of up to 64 KiB "
        "have any. If a model stored it during a trace, as in a cache, reset that member");
  }

  void account_for_values() { accounted_ = values_; }
  [[nodiscard]] bool was_written_directly() const { return has_values_ && values_ != accounted_; }

 private:
  static constexpr std::size_t most_bytes_with_values = std::size_t{64} << 10U;

  void close() {
    if (const auto ledger = std::exchange(ledger_, {}).lock()) ledger->close(id_);
  }

  std::weak_ptr<Ledger> ledger_;
  StorageId id_;
  std::vector<std::byte> values_;
  // The values as the last operator left them.
  std::vector<std::byte> accounted_;
  bool has_values_ = false;
  bool is_sealed_ = false;
};

// Null for a tensor that has data.
inline DatalessStorage* dataless_storage(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.key_set().has(kernel_key)) return nullptr;
  return if_exactly<DatalessStorage>(tensor.storage().unsafeGetStorageImpl());
}

// Its tensors must be sealed before the program sees them.
inline c10::Storage make_storage(Int bytes, const std::shared_ptr<Ledger>& ledger) {
  return {c10::make_intrusive<DatalessStorage>(bytes, ledger)};
}

inline void seal(const at::Tensor& tensor) {
  if (DatalessStorage* storage = dataless_storage(tensor)) storage->seal();
}

inline bool same_geometry(const MetaTensor& a, const MetaTensor& b) {
  return a.storage_offset == b.storage_offset && a.sizes == b.sizes && a.strides == b.strides;
}

inline void set_geometry(const at::Tensor& tensor, const MetaTensor& meta) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(to_aten(meta.sizes), to_aten(meta.strides), meta.storage_offset);
}

// A tensor with one of these keys has other values than its storage: their conjugates, their negatives, or zeros.
inline constexpr c10::DispatchKeySet lazy_keys{c10::DispatchKey::Conjugate, c10::DispatchKey::Negative,
                                               c10::DispatchKey::ZeroTensor};

inline bool is_lazy(const at::Tensor& tensor) { return !(tensor.key_set() & lazy_keys).empty(); }

inline at::Tensor make_dataless(const MetaTensor& meta, c10::Storage storage, c10::DispatchKeySet lazy = {}) {
  const c10::DispatchKeySet keys{c10::DispatchKey::CPU, c10::DispatchKey::AutocastCPU, kernel_key};
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys | lazy,
                                                               c10::scalarTypeToTypeMeta(to_scalar_type(meta.dtype)));
  set_geometry(tensor, meta);
  return tensor;
}

// A tensor that is there before a trace, on `storage` if one is given.
inline at::Tensor make_leaf(const MetaTensor& meta, const std::shared_ptr<Ledger>& ledger, c10::Storage storage = {}) {
  meta.check_geometry();
  if (!storage) storage = make_storage(std::max(meta.storage_bytes, meta.extent_bytes()), ledger);
  at::Tensor tensor = make_dataless(meta, std::move(storage));
  seal(tensor);
  if (meta.requires_grad && is_inexact(meta.dtype)) tensor.set_requires_grad(true);
  return tensor;
}

// The id that its ledger gave the storage of a data-less tensor.
inline StorageId storage_id(const at::Tensor& tensor) {
  const DatalessStorage* storage = dataless_storage(tensor);
  return storage != nullptr ? storage->id() : StorageId::New;
}

inline MetaTensor traced_meta(const at::Tensor& tensor) {
  MetaTensor meta = meta_of(tensor);
  meta.storage = storage_id(tensor);
  return meta;
}

// Whether `tensor` has only metadata, as those made under a `NoDataGuard` or in a trace have.
inline bool is_dataless(const at::Tensor& tensor) { return dataless_storage(tensor) != nullptr; }

}  // namespace metafx::detail
