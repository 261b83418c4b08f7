#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace metafx::detail {

// An interned string. The value-initialised id is the empty one.
enum class NameId : std::uint32_t {};

// As `std::to_chars`, which is not constexpr before C++23.
constexpr void append_digits(std::vector<char>& text, std::uint32_t number) {
  if (number >= 10) append_digits(text, number / 10);
  text.push_back(static_cast<char>('0' + (number % 10)));
}

// Interns strings, also in constant evaluation. A view of a name lives as long as its table.
class NameTable {
 public:
  constexpr NameTable() { entries_.push_back(store("")); }

  [[nodiscard]] constexpr std::string_view operator[](NameId id) const {
    const Entry& entry = entries_[static_cast<std::size_t>(id)];
    return {chunks_[entry.chunk].data() + entry.offset, entry.size};
  }

  constexpr NameId intern(std::string_view text) {
    if (text.empty()) return {};
    if (2 * entries_.size() >= slots_.size()) rehash();
    const std::uint32_t hash = hash_of(text);
    std::size_t slot = hash & (slots_.size() - 1);
    for (; slots_[slot].id != 0; slot = (slot + 1) & (slots_.size() - 1)) {
      if (slots_[slot].hash == hash && (*this)[NameId{slots_[slot].id}] == text) return NameId{slots_[slot].id};
    }
    slots_[slot] = {hash, static_cast<std::uint32_t>(entries_.size())};
    entries_.push_back(store(text));
    return NameId{slots_[slot].id};
  }

  // `base`, or the first of `base_1`, `base_2`, ... that no earlier claim was given.
  constexpr NameId claim_unique(std::string_view base) {
    const NameId base_id = intern(base);
    NameId id = base_id;
    while (entry(id).claimed) id = intern_numbered(base, ++entry(base_id).last_suffix);
    entry(id).claimed = true;
    return id;
  }

  constexpr void release(NameId id) { entry(id).claimed = false; }

 private:
  struct Entry {
    std::uint32_t chunk = 0;
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
    std::uint32_t last_suffix = 0;
    bool claimed = false;
  };

  // The empty name has no slot, so an id of 0 marks a vacant one. The hash saves a look at the text.
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t id = 0;
  };

  static constexpr std::size_t chunk_size = 4096;

  constexpr Entry& entry(NameId id) { return entries_[static_cast<std::size_t>(id)]; }

  constexpr NameId intern_numbered(std::string_view base, std::uint32_t number) {
    scratch_.assign(base.begin(), base.end());
    scratch_.push_back('_');
    append_digits(scratch_, number);
    return intern({scratch_.data(), scratch_.size()});
  }

  // A chunk never reallocates, so views into it stay valid.
  constexpr Entry store(std::string_view text) {
    if (chunks_.empty() || chunks_.back().capacity() - chunks_.back().size() < text.size()) {
      chunks_.emplace_back().reserve(std::max(chunk_size, text.size()));
    }
    std::vector<char>& chunk = chunks_.back();
    const Entry stored{.chunk = static_cast<std::uint32_t>(chunks_.size() - 1),
                       .offset = static_cast<std::uint32_t>(chunk.size()),
                       .size = static_cast<std::uint32_t>(text.size())};
    chunk.insert(chunk.end(), text.begin(), text.end());
    return stored;
  }

  // Eight bytes at a time, as module paths are long.
  static constexpr std::uint32_t hash_of(std::string_view text) {
    std::uint64_t hash = text.size();
    for (std::size_t at = 0; at < text.size(); at += 8) {
      std::uint64_t word = 0;
      const auto take = [&](std::size_t count) {
        for (std::size_t i = 0; i < count; ++i)
          word |= std::uint64_t{static_cast<unsigned char>(text[at + i])} << (8 * i);
      };
      if (text.size() - at >= 8) {
        take(8);
      } else {
        take(text.size() - at);
      }
      hash = (hash ^ word) * 0x9e3779b97f4a7c15;
      hash ^= hash >> 32U;
    }
    return static_cast<std::uint32_t>((hash * 0x9e3779b97f4a7c15) >> 32U);
  }

  constexpr void rehash() {
    std::vector<Slot> larger(std::max<std::size_t>(64, 4 * slots_.size()));
    for (const Slot& taken : slots_) {
      if (taken.id == 0) continue;
      std::size_t slot = taken.hash & (larger.size() - 1);
      while (larger[slot].id != 0) slot = (slot + 1) & (larger.size() - 1);
      larger[slot] = taken;
    }
    slots_ = std::move(larger);
  }

  std::vector<std::vector<char>> chunks_;
  std::vector<Entry> entries_;
  std::vector<Slot> slots_;
  std::vector<char> scratch_;
};

}  // namespace metafx::detail
