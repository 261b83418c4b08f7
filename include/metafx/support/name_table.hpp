#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/support/hash.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace metafx::detail {

// An interned string. The value-initialised id is the empty one.
enum class NameId : std::uint32_t {};

// Interns strings, also in constant evaluation. A view of a name lives as long as its table.
class NameTable {
 public:
  constexpr NameTable() { intern(""); }

  [[nodiscard]] constexpr std::string_view operator[](NameId id) const {
    const Entry& entry = entries_[static_cast<std::size_t>(id)];
    return {chunks_[entry.chunk].data() + entry.offset, entry.size};
  }

  constexpr NameId intern(std::string_view text) {
    if (2 * entries_.size() >= slots_.size()) rehash();
    std::uint32_t& slot = slots_[slot_of(text)];
    if (slot == vacant) {
      slot = static_cast<std::uint32_t>(entries_.size());
      entries_.push_back(store(text));
    }
    return NameId{slot};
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

  static constexpr std::uint32_t vacant = UINT32_MAX;
  static constexpr std::size_t chunk_size = 4096;

  constexpr Entry& entry(NameId id) { return entries_[static_cast<std::size_t>(id)]; }

  constexpr NameId intern_numbered(std::string_view base, std::uint32_t number) {
    scratch_.assign(base.begin(), base.end());
    scratch_.push_back('_');
    for (; number != 0; number /= 10) scratch_.push_back(static_cast<char>('0' + (number % 10)));
    std::ranges::reverse(std::span(scratch_).subspan(base.size() + 1));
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
    for (const char c : text) chunk.push_back(c);
    return stored;
  }

  [[nodiscard]] constexpr std::size_t slot_of(std::string_view text) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = hash_text(text) & mask;
    while (slots_[slot] != vacant && (*this)[NameId{slots_[slot]}] != text) slot = (slot + 1) & mask;
    return slot;
  }

  constexpr void rehash() {
    slots_.assign(std::max<std::size_t>(64, 4 * slots_.size()), vacant);
    for (std::uint32_t id = 0; id < entries_.size(); ++id) slots_[slot_of((*this)[NameId{id}])] = id;
  }

  std::vector<std::vector<char>> chunks_;
  std::vector<Entry> entries_;
  std::vector<std::uint32_t> slots_;
  std::vector<char> scratch_;
};

}  // namespace metafx::detail
