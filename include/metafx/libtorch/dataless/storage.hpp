#pragma once

#include <c10/core/Storage.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>
#include <metafx/libtorch/dataless/ledger.hpp>
#include <metafx/libtorch/dataless/lineage.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// How LibTorch's error for a pointer into a storage of a trace begins. The storage's id follows.
inline constexpr const char* no_data_in_storage = "a tensor without data was read or written (storage ";

// A storage with a size and, unless it is small and does not depend on a weight, no data.
class DatalessStorage final : public c10::StorageImpl {
 public:
  DatalessStorage(Int bytes, const std::shared_ptr<Ledger>& ledger)
      : c10::StorageImpl(use_byte_size_t(), bytes, c10::DataPtr(nullptr, at::kCPU), nullptr, false),
        ledger_(ledger),
        is_simulated_(ledger->is_simulating()) {
    ledger->open(bytes, &link_);
  }
  ~DatalessStorage() override { close(); }  // NOLINT(bugprone-exception-escape): it frees only its own block

  DatalessStorage(const DatalessStorage&) = delete;
  DatalessStorage& operator=(const DatalessStorage&) = delete;

  // Called in the place of the destructor while weak references remain.
  void release_resources() override {
    close();
    c10::StorageImpl::release_resources();
  }

  [[nodiscard]] StorageId id() const { return link_.id; }
  [[nodiscard]] bool is_on_host() const { return link_.is_on_host; }

  [[nodiscard]] bool belongs_to(const std::shared_ptr<Ledger>& ledger) const {
    return !ledger_.owner_before(ledger) && !ledger.owner_before(ledger_);
  }

  // Growing a storage frees one block and allocates another.
  void reallocate(Int bytes, const std::shared_ptr<Ledger>& ledger) {
    if (const auto former = std::exchange(ledger_, ledger).lock()) former->close(link_.id);
    ledger->open(bytes, &link_);
    set_nbytes(to_index(bytes));
    forget_values();
  }

  // The program can also reach the values through a pointer.
  [[nodiscard]] bool has_values() const { return has_values_; }
  [[nodiscard]] bool could_have_values() const {
    const bool has_room =
        is_simulated_ && nbytes() <= most_simulated_bytes && nbytes() + large_bytes() <= most_large_bytes;
    return (is_small() || has_room) && !values_ && !is_sealed_;
  }
  [[nodiscard]] const c10::Storage& values() const { return values_; }

  // Without `given` ones, small values are a pattern that no program writes by chance, so that a write through a
  // pointer shows.
  void give_values(const void* given = nullptr) {
    point_to(unwatched_storage());
    if (!is_small()) large_bytes() += counted_bytes_ = nbytes();
    if (given != nullptr) {
      std::memcpy(values_.mutable_data(), given, nbytes());
    } else {
      for (std::size_t i = 0; std::byte& value : small_values()) value = static_cast<std::byte>(0xa5 + (i++ * 29));
    }
    account_for_values();
  }

  // Those of a real storage never change, and are not copied.
  [[nodiscard]] c10::Storage copy_of_values() const {
    if (is_read_only_) return values_;
    c10::Storage copy = unwatched_storage();
    std::memcpy(copy.mutable_data(), values_.data(), nbytes());
    return copy;
  }

  // The values are those of a real storage that is too large to copy, and so must not be written.
  void share_values(c10::Storage real) {
    point_to(std::move(real));
    is_read_only_ = true;
  }
  [[nodiscard]] bool is_read_only() const { return is_read_only_; }
  [[nodiscard]] bool is_small() const { return nbytes() <= most_small_bytes; }

  // Before 2.13 LibTorch cannot take back the error below, so a new storage gets it only once it has got no values.
  void seal() {
    if (!has_values_ && !is_sealed_) forget_values();
  }

  // The bytes stay, since the program may still have a pointer to them.
  void forget_values() {
    has_values_ = false;
    is_sealed_ = true;
    release_data_and_set_meta_custom_data_ptr_error_msg_(
        is_simulated_ ? "a tensor without data was read or written: in a simulation, only small tensors that depend on "
                        "no weight have any"
                      : no_data_in_storage + std::to_string(static_cast<std::size_t>(id())) +
                            "): in a trace or under a NoDataGuard, only constants of up to 64 KiB have any. If a model "
                            "stored it during a trace, reset that member");
  }

  // For a tensor that has become a weight, of which a model may have more than fit into memory.
  void discard_values() {
    if (has_values_) forget_values();
    if (!is_small()) release_values();
  }

  void account_for_values() { accounted_.assign(small_values().begin(), small_values().end()); }
  [[nodiscard]] bool was_written_directly() const {
    return has_values_ && !std::ranges::equal(small_values(), accounted_);
  }

  // The values depend on random numbers.
  bool is_drawn = false;
  // Without values: the number that stands in for every element, if the kernel that made them suggests one.
  std::optional<double> stand_in;
  Lineage lineage;

 private:
  static constexpr std::size_t most_small_bytes = std::size_t{64} << 10U;
  // In a simulation: enough for the masks of a large batch, and the anchors of a detector.
  static constexpr std::size_t most_simulated_bytes = std::size_t{16} << 20U;
  static constexpr std::size_t most_large_bytes = std::size_t{256} << 20U;

  static std::atomic<std::size_t>& large_bytes() {
    static std::atomic<std::size_t> bytes;
    return bytes;
  }

  // Its bytes are not the program's, so LibTorch's allocator, and whatever watches that, is not told.
  [[nodiscard]] c10::Storage unwatched_storage() const {
    const std::size_t bytes = std::max<std::size_t>(nbytes(), 1);
    void* const memory = c10::alloc_cpu(bytes);
    return {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(memory, memory, &c10::free_cpu, at::kCPU)};
  }

  [[nodiscard]] std::span<std::byte> small_values() const {
    if (!values_ || !is_small()) return {};
    return {static_cast<std::byte*>(values_.mutable_data()), values_.nbytes()};
  }

  void point_to(c10::Storage values) {
    values_ = std::move(values);
    set_data_ptr_noswap(c10::DataPtr(values_.data_ptr().get(), at::kCPU));
    has_values_ = true;
  }

  void release_values() {
    values_ = {};
    if (counted_bytes_ > 0) large_bytes() -= std::exchange(counted_bytes_, 0);
  }

  void close() {
    if (const auto ledger = std::exchange(ledger_, {}).lock()) ledger->close(link_.id);
    release_values();
    lineage.contents.reset();
  }

  std::weak_ptr<Ledger> ledger_;
  LedgerLink link_;
  c10::Storage values_;
  // Small values as the last operator left them.
  std::vector<std::byte> accounted_;
  std::size_t counted_bytes_ = 0;
  bool is_simulated_;
  bool has_values_ = false;
  bool is_read_only_ = false;
  bool is_sealed_ = false;
};

}  // namespace metafx::detail
