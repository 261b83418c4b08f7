#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <set>
#include <utility>

namespace metafx {

/// The bookkeeping of PyTorch's CUDA caching allocator, with its default settings and one stream.
class CachingAllocator {
 public:
  /// Segments lie in the order in which they were made, and no address is used for two of them.
  using Address = Int;

  /// `capacity` is the most that the device can give.
  explicit CachingAllocator(std::optional<Int> capacity = {}) : capacity_(capacity.value_or(INT64_MAX)) {}

  /// The smallest cached block that is large enough, or else a new segment. Nothing, if the device has no room for
  /// one even without the cache.
  std::optional<Address> allocate(Int bytes) {
    require<Error>(bytes > 0, "a block cannot have ", bytes, " bytes");
    const Int size = rounded_up(bytes, granule);
    const bool is_small = size <= largest_small;
    Pool& cached = pool(is_small);
    auto fitting = cached.lower_bound({size, 0});
    if (fitting == cached.end()) {
      if (!add_segment(size, is_small)) return std::nullopt;
      fitting = cached.lower_bound({size, 0});
    }
    const Address address = fitting->second;
    cached.erase(fitting);
    Block& block = blocks_.at(address);
    if (const Int rest = block.size - size; is_small ? rest >= granule : rest > largest_small) {
      blocks_[address + size] = {rest, is_small, false, std::exchange(block.ends_segment, false)};
      cached.emplace(rest, address + size);
      block.size = size;
    }
    block.is_free = false;
    allocated_ += block.size;
    peak_allocated_ = std::max(peak_allocated_, allocated_);
    return address;
  }

  /// Returns a block to the cache, and merges it with its free neighbours.
  void free(Address address) {
    auto block = blocks_.find(address);
    require<Error>(block != blocks_.end() && !block->second.is_free, "no block is allocated at ", address);
    allocated_ -= block->second.size;
    block->second.is_free = true;
    Pool& cached = pool(block->second.is_small);
    if (const auto next = std::next(block); !block->second.ends_segment && next->second.is_free) {
      cached.erase({next->second.size, next->first});
      absorb_next(block);
    }
    if (!block->second.starts_segment && std::prev(block)->second.is_free) {
      --block;
      cached.erase({block->second.size, block->first});
      absorb_next(block);
    }
    cached.emplace(block->second.size, block->first);
  }

  /// Gives the device back every segment that is wholly free, as `torch.cuda.empty_cache` does.
  void empty_cache() {
    std::erase_if(blocks_, [&](const auto& entry) {
      const auto& [address, block] = entry;
      if (!block.is_free || !block.starts_segment || !block.ends_segment) return false;
      pool(block.is_small).erase({block.size, address});
      reserved_ -= block.size;
      return true;
    });
  }

  /// As `torch.cuda.reset_peak_memory_stats`.
  void reset_peaks() {
    peak_allocated_ = allocated_;
    peak_reserved_ = reserved_;
  }

  /// As `torch.cuda.memory_allocated` and `memory_reserved`, and their maxima.
  [[nodiscard]] Int allocated_bytes() const { return allocated_; }
  [[nodiscard]] Int reserved_bytes() const { return reserved_; }
  [[nodiscard]] Int peak_allocated_bytes() const { return peak_allocated_; }
  [[nodiscard]] Int peak_reserved_bytes() const { return peak_reserved_; }

 private:
  struct Block {
    Int size = 0;
    bool is_small = false;
    bool starts_segment = true;
    bool ends_segment = true;
    bool is_free = true;
  };
  // The sizes and addresses of free blocks.
  using Pool = std::set<std::pair<Int, Address>>;

  // From c10/core/AllocatorConfig.h.
  static constexpr Int mebibyte = Int{1} << 20U;
  static constexpr Int granule = 512;
  static constexpr Int largest_small = mebibyte;
  static constexpr Int page = 2 * mebibyte;
  static constexpr Int shared_segment = 20 * mebibyte;
  static constexpr Int least_with_own_segment = 10 * mebibyte;

  static Int rounded_up(Int bytes, Int unit) { return detail::checked_mul(detail::ceil_div(bytes, unit), unit); }

  Pool& pool(bool is_small) { return is_small ? small_ : large_; }

  bool add_segment(Int request, bool is_small) {
    const Int size = !is_small && request < least_with_own_segment ? shared_segment : rounded_up(request, page);
    if (size > capacity_ - reserved_) empty_cache();
    if (size > capacity_ - reserved_) return false;
    blocks_[next_address_] = {size, is_small};
    pool(is_small).emplace(size, next_address_);
    next_address_ = detail::checked_add(next_address_, size);
    reserved_ += size;
    peak_reserved_ = std::max(peak_reserved_, reserved_);
    return true;
  }

  void absorb_next(std::map<Address, Block>::iterator block) {
    const auto next = std::next(block);
    block->second.size += next->second.size;
    block->second.ends_segment = next->second.ends_segment;
    blocks_.erase(next);
  }

  Int capacity_;
  std::map<Address, Block> blocks_;
  Pool small_;
  Pool large_;
  Address next_address_ = 0;
  Int allocated_ = 0;
  Int reserved_ = 0;
  Int peak_allocated_ = 0;
  Int peak_reserved_ = 0;
};

}  // namespace metafx
