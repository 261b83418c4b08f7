#pragma once

#include <concepts>
#include <metafx/ir/node.hpp>
#include <utility>
#include <vector>

namespace metafx {

/// Reads an allocator: the bytes in use now, and the most since `reset_peak`.
template <class G>
concept MemoryGauge = requires(G gauge) {
  { gauge.bytes() } -> std::same_as<Int>;
  { gauge.peak_bytes() } -> std::same_as<Int>;
  gauge.reset_peak();
};

/// The bytes in use around one call. Its operands are still alive `after` it.
struct NodeMemory {
  NodeId node = NodeId::None;
  Int before = 0;
  Int after = 0;
  /// The most in use during the call, with its own scratch space.
  Int peak = 0;

  friend constexpr bool operator==(const NodeMemory&, const NodeMemory&) = default;
};

/// An observer that reads a gauge around each call. Several may watch one run.
template <MemoryGauge G>
class MemoryObserver {
 public:
  /// The gauge is made of `arguments`.
  template <class... Args>
    requires std::constructible_from<G, Args...>
  explicit MemoryObserver(Args&&... arguments) : gauge_(std::forward<Args>(arguments)...) {}

  void before(AnyNode node) {
    if (!node.is_call()) return;
    gauge_.reset_peak();
    before_ = gauge_.bytes();
  }

  void after(AnyNode node, const auto& /*results*/) {
    if (node.is_call()) readings_.push_back({node.id(), before_, gauge_.bytes(), gauge_.peak_bytes()});
  }

  /// A `NodeMemory` for each call so far, in the order of the run. The observer then starts anew.
  std::vector<NodeMemory> take() { return std::exchange(readings_, {}); }

 private:
  G gauge_;
  Int before_ = 0;
  std::vector<NodeMemory> readings_;
};

}  // namespace metafx
