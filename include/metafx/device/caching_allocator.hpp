#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <iterator>
#include <map>
#include <metafx/device/allocator_settings.hpp>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/interval_set.hpp>
#include <optional>
#include <set>
#include <utility>

namespace metafx {

/// The bookkeeping of PyTorch's CUDA caching allocator.
class CachingAllocator {
 public:
  /// Segments lie in the order in which they were made, and no address is used for two of them.
  using Address = Int;

  /// `capacity` is the most that the device can give.
  explicit CachingAllocator(std::optional<Int> capacity = {}, AllocatorSettings settings = {})
      : capacity_(capacity.value_or(INT64_MAX)), settings_(std::move(settings)) {}

  /// The smallest cached block that is large enough, or else new memory. Nothing, if the device has no room for that
  /// even without the cache. Each stream has a cache of its own.
  std::optional<Address> allocate(Int bytes, int stream = 0) {
    require<Error>(bytes > 0, "a block cannot have ", bytes, " bytes");
    const Int size = block_size(bytes);
    const bool is_small = size <= largest_small;
    Pool& cached = pool(stream, is_small);
    auto fitting = cached.lower_bound({size, 0});
    if (fitting == cached.end() || is_kept_whole(fitting->first, size)) {
      if (!add_segment(size, stream, is_small)) return std::nullopt;
      fitting = cached.lower_bound({size, 0});
    }
    const Address address = fitting->second;
    if (settings_.expandable_segments && !map_pages(address, size, is_small)) return std::nullopt;
    cached.erase(fitting);
    Block& block = blocks_.at(address);
    if (const Int rest = block.size - size; splits_off(rest, size)) {
      blocks_[address + size] = {rest, stream, is_small, false, std::exchange(block.ends_segment, false)};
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
    Pool& cached = pool(block->second.stream, block->second.is_small);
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

  /// Gives the device back every segment, or page of an expandable one, that is wholly free, as
  /// `torch.cuda.empty_cache` does.
  void empty_cache() {
    if (settings_.expandable_segments) return unmap_free_pages();
    std::erase_if(blocks_, [&](const auto& entry) {
      const auto& [address, block] = entry;
      if (!block.is_free || !block.starts_segment || !block.ends_segment) return false;
      pool(block.stream, block.is_small).erase({block.size, address});
      reserved_ -= block.size;
      return true;
    });
  }

  /// From now on the device gives all that is asked of it.
  void lift_capacity() { capacity_ = INT64_MAX; }

  /// As `torch.cuda.reset_peak_memory_stats`.
  void reset_peaks() {
    peak_allocated_ = allocated_;
    peak_reserved_ = reserved_;
  }

  [[nodiscard]] const AllocatorSettings& settings() const { return settings_; }

  /// As `torch.cuda.memory_allocated`.
  [[nodiscard]] Int allocated_bytes() const { return allocated_; }
  /// As `torch.cuda.memory_reserved`.
  [[nodiscard]] Int reserved_bytes() const { return reserved_; }
  /// As `torch.cuda.max_memory_allocated`.
  [[nodiscard]] Int peak_allocated_bytes() const { return peak_allocated_; }
  /// As `torch.cuda.max_memory_reserved`.
  [[nodiscard]] Int peak_reserved_bytes() const { return peak_reserved_; }
  /// How often it has had to free its cache, as `num_alloc_retries` of `torch.cuda.memory_stats`.
  [[nodiscard]] Int retries() const { return retries_; }

 private:
  struct Block {
    Int size = 0;
    int stream = 0;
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
  static constexpr Int least_with_own_segment = 10 * mebibyte;
  // An expandable segment has more addresses than any device has memory.
  static constexpr Int address_space = Int{1} << 56U;

  Pool& pool(int stream, bool is_small) { return pools_[{stream, is_small}]; }

  [[nodiscard]] Int page_of(bool is_small) const {
    return is_small ? page : settings_.large_segment_size_mb * mebibyte;
  }

  [[nodiscard]] Int block_size(Int bytes) const {
    const std::map<Int, Int>& ranges = settings_.roundup_power2_divisions;
    if (ranges.empty()) return detail::rounded_up(bytes, granule);
    const auto above = ranges.upper_bound(bytes / mebibyte);
    const Int divisions = (above == ranges.begin() ? above : std::prev(above))->second;
    if (divisions <= 1 || bytes <= granule * divisions) return detail::rounded_up(bytes, granule);
    return detail::rounded_up(bytes, static_cast<Int>(std::bit_floor(detail::to_index(bytes))) / divisions);
  }

  [[nodiscard]] bool is_oversize(Int size) const {
    return !settings_.expandable_segments && settings_.max_split_size_mb &&
           size >= *settings_.max_split_size_mb * mebibyte;
  }

  // An oversize block serves only a request of nearly its size.
  [[nodiscard]] bool is_kept_whole(Int block, Int request) const {
    return is_oversize(block) &&
           (!is_oversize(request) || block - request >= settings_.max_non_split_rounding_mb * mebibyte);
  }

  [[nodiscard]] bool splits_off(Int rest, Int request) const {
    if (request <= largest_small || settings_.expandable_segments) return rest >= granule;
    return rest > largest_small && !is_oversize(request);
  }

  // Returns whether `needed()` more bytes can be reserved, if need be without the cache.
  bool reserve(const auto& needed) {
    if (needed() > capacity_ - reserved_) {
      ++retries_;
      empty_cache();
    }
    if (needed() > capacity_ - reserved_) return false;
    reserved_ += needed();
    peak_reserved_ = std::max(peak_reserved_, reserved_);
    return true;
  }

  bool add_segment(Int request, int stream, bool is_small) {
    Int size = request < least_with_own_segment ? page_of(is_small) : detail::rounded_up(request, page);
    if (settings_.expandable_segments) {
      size = detail::rounded_up(std::max(request, address_space), page_of(is_small));
      next_address_ = detail::rounded_up(next_address_, page_of(is_small));
    } else if (!reserve([&] { return size; })) {
      return false;
    }
    blocks_[next_address_] = {size, stream, is_small};
    pool(stream, is_small).emplace(size, next_address_);
    next_address_ = detail::checked_add(next_address_, size);
    return true;
  }

  bool map_pages(Address address, Int size, bool is_small) {
    const Address first = address - (address % page_of(is_small));
    const Address end = detail::rounded_up(address + size, page_of(is_small));
    if (!reserve([&] { return end - first - mapped_.count(first, end); })) return false;
    mapped_.insert(first, end);
    return true;
  }

  void unmap_free_pages() {
    for (const auto& [address, block] : blocks_) {
      const Address first = detail::rounded_up(address, page_of(block.is_small));
      const Address end = address + block.size - ((address + block.size) % page_of(block.is_small));
      if (!block.is_free || first >= end) continue;
      reserved_ -= mapped_.count(first, end);
      mapped_.erase(first, end);
    }
  }

  void absorb_next(std::map<Address, Block>::iterator block) {
    const auto next = std::next(block);
    block->second.size += next->second.size;
    block->second.ends_segment = next->second.ends_segment;
    blocks_.erase(next);
  }

  Int capacity_;
  AllocatorSettings settings_;
  detail::IntervalSet mapped_;
  std::map<Address, Block> blocks_;
  std::map<std::pair<int, bool>, Pool> pools_;
  Address next_address_ = 0;
  Int allocated_ = 0;
  Int reserved_ = 0;
  Int peak_allocated_ = 0;
  Int peak_reserved_ = 0;
  Int retries_ = 0;
};

}  // namespace metafx
