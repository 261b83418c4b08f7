#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/ir/node_kind.hpp>
#include <metafx/ir/value.hpp>
#include <metafx/op/any_op.hpp>
#include <span>
#include <vector>

namespace metafx {

/// The calls that one node stands for, as `t` and `addmm` do for a `linear` that was traced. They are what runs.
/// Its values are numbered on their own: see `operand` and `result`.
struct Body {
  struct Call {
    AnyOp op{};
    std::vector<Operand> operands{};
    Mode mode{};

    friend constexpr bool operator==(const Call&, const Call&) = default;
  };

  std::vector<Call> calls{};
  std::vector<Operand> results{};

  /// Stands for the node's operand at `position`.
  static constexpr Value operand(std::size_t position) { return {NodeId{0}, static_cast<std::uint32_t>(position)}; }
  /// Stands for result `index` of `calls[call]`.
  static constexpr Value result(std::size_t call, std::uint32_t index = 0) {
    return {static_cast<NodeId>(call + 1), index};
  }

  friend constexpr bool operator==(const Body&, const Body&) = default;
};

namespace detail {

// Evaluates `body` over any kind of tensor. `number` makes one of a plain number, and `run` fills a call's results.
template <class Tensor, class Number, class Run>
constexpr void run_body(const Body& body, std::span<const Tensor> operands, std::vector<Tensor>& results,
                        const Number& number, const Run& run) {
  std::vector<std::vector<Tensor>> values(1, std::vector<Tensor>(operands.begin(), operands.end()));
  const auto gather = [&](std::span<const Operand> wanted) {
    std::vector<Tensor> tensors;
    for (const Operand& operand : wanted) {
      if (const auto value = operand.value()) {
        const std::size_t source = to_index(value->node);
        require<GraphError>(source < values.size() && value->index < values[source].size(),
                            "its body reads a value that does not exist");
        tensors.push_back(values[source][value->index]);
      } else {
        tensors.push_back(operand.number() ? Tensor(number(*operand.number())) : Tensor());
      }
    }
    return tensors;
  };
  for (const Body::Call& call : body.calls) {
    const std::vector<Tensor> given = gather(call.operands);
    run(call, std::span<const Tensor>(given), values.emplace_back());
  }
  results = gather(body.results);
}

}  // namespace detail
}  // namespace metafx
