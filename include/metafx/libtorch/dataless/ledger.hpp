#pragma once

#include <cstddef>
#include <metafx/device/live_memory.hpp>
#include <metafx/ir/value.hpp>
#include <metafx/meta/meta_tensor.hpp>
#include <mutex>
#include <optional>
#include <vector>

namespace metafx::detail {

// What a storage knows of its place in a ledger, which keeps it up to date.
struct LedgerLink {
  StorageId id = StorageId::New;
  bool is_on_host = false;
};

// When each data-less storage of one trace would have been made and freed.
class Ledger {
 public:
  struct Entry {
    bool alive = true;
    bool is_on_host = false;
    NodeId made_after = NodeId::None;
    NodeId freed_after = NodeId::None;
    Int bytes = 0;
    CachingAllocator::Address address = 0;
    LedgerLink* link = nullptr;
  };

  // A simulation follows more of the program's values than a trace, and knows the device's memory at every moment.
  void simulate() { memory_.emplace(); }
  [[nodiscard]] bool is_simulating() const { return memory_.has_value(); }
  LiveMemory& memory() { return memory_.value(); }

  // Where new storages are.
  [[nodiscard]] bool opens_on_host() const { return opens_on_host_; }
  void open_on_host(bool on_host) { opens_on_host_ = on_host; }

  StorageId open(Int bytes = 0, LedgerLink* link = nullptr) {
    const std::scoped_lock lock(mutex_);
    const auto id = static_cast<StorageId>(entries_.size());
    allocate(entries_.emplace_back(
        Entry{.is_on_host = opens_on_host_, .made_after = latest_kernel_, .bytes = bytes, .link = link}));
    if (link != nullptr) *link = {id, opens_on_host_};
    return id;
  }

  void close(const StorageId& id) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[static_cast<std::size_t>(id)];
    if (takes_memory(entry)) memory_->free(entry.address, entry.bytes);
    entry.alive = false;
    entry.freed_after = latest_kernel_;
  }

  void move_to_device(StorageId id) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[static_cast<std::size_t>(id)];
    if (!entry.alive || !entry.is_on_host) return;
    entry.is_on_host = entry.link->is_on_host = false;
    allocate(entry);
  }

  void advance_to(NodeId kernel) { latest_kernel_ = kernel; }
  [[nodiscard]] NodeId latest_kernel() const { return latest_kernel_; }

  // Forgets the storages that are gone, and numbers the others anew. Returns the former id of each.
  std::vector<StorageId> begin_again() {
    const std::scoped_lock lock(mutex_);
    std::vector<StorageId> former{StorageId::New};
    for (std::size_t id = 0; id < entries_.size(); ++id) {
      if (!entries_[id].alive) continue;
      Entry& kept = entries_[former.size()] = entries_[id];
      kept.made_after = NodeId::None;
      kept.link->id = static_cast<StorageId>(former.size());
      former.push_back(static_cast<StorageId>(id));
    }
    entries_.resize(former.size());
    latest_kernel_ = NodeId::None;
    return former;
  }

  [[nodiscard]] const Entry& operator[](std::size_t id) const { return entries_[id]; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  [[nodiscard]] bool takes_memory(const Entry& entry) const { return memory_ && !entry.is_on_host && entry.bytes > 0; }

  void allocate(Entry& entry) {
    if (takes_memory(entry)) entry.address = memory().allocate(entry.bytes);
  }

  // Python's collector may free a storage on any thread.
  std::mutex mutex_;
  std::vector<Entry> entries_{{.alive = false}};  // the first id is StorageId::New
  NodeId latest_kernel_ = NodeId::None;
  bool opens_on_host_ = false;
  std::optional<LiveMemory> memory_;
};

}  // namespace metafx::detail
