#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <metafx/meta/scalar.hpp>
#include <optional>

namespace metafx {

/// Names a node for the life of its graph, whatever is inserted or erased.
enum class NodeId : std::uint32_t { None = UINT32_MAX };

/// One result of a node.
struct Value {
  NodeId node = NodeId::None;
  /// The position among the node's results.
  std::uint32_t index = 0;

  /// Another result of the same node.
  [[nodiscard]] constexpr Value sibling(std::uint32_t other_index) const { return {node, other_index}; }

  friend constexpr bool operator==(const Value&, const Value&) = default;
};

/// What a node is given in the place of a tensor: a value, a plain number, or nothing.
class Operand {
 public:
  constexpr Operand() = default;
  constexpr Operand(std::nullopt_t /*absent*/) {}
  constexpr Operand(Value value) : value_(value.node != NodeId::None ? std::optional(value) : std::nullopt) {}

  template <std::convertible_to<Scalar> Number>
  constexpr Operand(Number number) : number_(number) {}

  /// Nothing if the operand is a number or absent.
  [[nodiscard]] constexpr std::optional<Value> value() const { return value_; }
  /// Nothing if the operand is a value or absent.
  [[nodiscard]] constexpr std::optional<Scalar> number() const { return number_; }

  friend constexpr bool operator==(const Operand& a, const Operand& b) {
    return a.value_ == b.value_ && a.number_ == b.number_;
  }

 private:
  friend class AnyGraph;

  // Kept as it is returned: an optional that is put together at each read stalls the processor.
  std::optional<Value> value_;
  // In a graph: where this read is among the uses of its node, so that it is dropped in constant time.
  std::uint32_t use_ = 0;
  std::optional<Scalar> number_;
};

/// A place where a value is read: operand `position` of `user`.
struct Use {
  NodeId user = NodeId::None;
  std::uint32_t position = 0;

  friend constexpr bool operator==(const Use&, const Use&) = default;
};

namespace detail {

constexpr std::size_t to_index(NodeId id) { return static_cast<std::size_t>(id); }

}  // namespace detail
}  // namespace metafx
