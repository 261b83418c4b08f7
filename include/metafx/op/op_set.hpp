#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <metafx/op/op_info.hpp>
#include <type_traits>

namespace metafx {

/// A closed list of op types. Extend one with `DefaultOps::With<MyOp>`.
template <class... Ops>
struct OpSet {
  /// The set as a plain `OpSet`, also when it is reached through a derived name.
  using Set = OpSet;

  /// These ops and `More`.
  template <Op... More>
  using With = OpSet<Ops..., More...>;

  static constexpr std::size_t size = sizeof...(Ops);

  /// Whether `T` is one of the ops.
  template <class T>
  static constexpr bool contains = (std::is_same_v<T, Ops> || ...);
};

/// Every op that metafx has rules for. It is defined in `<metafx/ops/default_ops.hpp>`.
struct DefaultOps;

namespace detail {

// An overloaded operator would be shorter, but looking it up would instantiate every op.
template <class... Sets>
struct Join;

template <class Set>
struct Join<Set> {
  using Type = Set;
};

template <class... First, class... Second, class... Rest>
struct Join<OpSet<First...>, OpSet<Second...>, Rest...> : Join<OpSet<First..., Second...>, Rest...> {};

// The union of sets that have no op in common.
template <class... Sets>
using Joined = typename Join<Sets...>::Type;

// Finds an op's position in its set from its id, in constant time.
template <std::size_t Count>
class OpIndex {
 public:
  constexpr explicit OpIndex(const std::array<std::uint64_t, Count>& ids) : ids_(ids) {
    positions_.fill(Count);
    for (std::size_t position = 0; position < Count; ++position) {
      std::uint32_t& slot = positions_[slot_of(ids[position])];
      require<Error>(slot == Count, "two ops of an op set have the same name and overloads");
      slot = static_cast<std::uint32_t>(position);
    }
  }

  // `Count` if the op is not in the set.
  [[nodiscard]] constexpr std::size_t position_of(std::uint64_t id) const { return positions_[slot_of(id)]; }

 private:
  static constexpr std::size_t slot_count = std::bit_ceil((2 * Count) + 1);

  [[nodiscard]] constexpr std::size_t slot_of(std::uint64_t id) const {
    std::size_t slot = id % slot_count;
    while (positions_[slot] != Count && ids_[positions_[slot]] != id) slot = (slot + 1) % slot_count;
    return slot;
  }

  std::array<std::uint64_t, Count> ids_;
  std::array<std::uint32_t, slot_count> positions_{};
};

template <class... Ops>
inline constexpr OpIndex<sizeof...(Ops)> op_index{{op_id<Ops>...}};

template <class... Ops>
constexpr bool is_in(OpSet<Ops...> /*set*/, std::uint64_t id) {
  return op_index<Ops...>.position_of(id) < sizeof...(Ops);
}

}  // namespace detail

}  // namespace metafx
