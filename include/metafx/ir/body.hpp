#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/ir/gather_operands.hpp>
#include <metafx/ir/node_kind.hpp>
#include <metafx/ir/value.hpp>
#include <metafx/op/any_op.hpp>
#include <span>
#include <vector>

namespace metafx {

/// The calls that one node stands for, as `t` and `addmm` do for a `linear` that was traced. They are what runs.
/// Its values are numbered on their own: see `operand` and `result`.
struct Body {
  /// One of the calls, with operands in the body's own numbering.
  struct Call {
    AnyOp op{};
    std::vector<Operand> operands{};
    Mode mode{};

    friend constexpr bool operator==(const Call&, const Call&) = default;
  };

  /// The backward of a custom autograd function, which gradients take in the place of that of `calls`.
  struct Derivative {
    /// How many of the first results need a gradient. With none, the body has no derivative of its own.
    std::size_t outputs = 0;
    /// They are numbered after the body's own calls and its `gradient`s, and may read the values of both.
    std::vector<Call> calls{};
    /// Those of the node's first operands. Some may be absent.
    std::vector<Operand> gradients{};

    friend constexpr bool operator==(const Derivative&, const Derivative&) = default;
  };

  std::vector<Call> calls{};
  /// The values that become the node's results.
  std::vector<Operand> results{};
  Derivative derivative{};

  [[nodiscard]] constexpr bool has_derivative() const { return derivative.outputs > 0; }
  /// Stands for the gradient of result `index`, in the derivative.
  [[nodiscard]] constexpr Value gradient(std::uint32_t index) const { return result(calls.size(), index); }

  /// Stands for the node's operand at `position`.
  static constexpr Value operand(std::size_t position) { return {NodeId{0}, static_cast<std::uint32_t>(position)}; }
  /// Stands for result `index` of `calls[call]`.
  static constexpr Value result(std::size_t call, std::uint32_t index = 0) {
    return {static_cast<NodeId>(call + 1), index};
  }

  friend constexpr bool operator==(const Body&, const Body&) = default;
};

namespace detail {

// How a call with a derivative of its own divides its tensors when it runs.
struct CustomFunction {
  // The first operands, which get a gradient.
  std::size_t inputs = 0;
  // The first results, which need one.
  std::size_t outputs = 0;
  // What forward returns after this many is saved for backward.
  std::size_t results = 0;
};

// Evaluates bodies over any kind of tensor. Its buffers serve one body after another.
template <class Tensor>
class BodyRunner {
 public:
  // `number` makes a tensor of a plain number, and `run` fills a call's results.
  template <class Number, class Run>
  constexpr void operator()(const Body& body, std::span<const Tensor> operands, std::vector<Tensor>& results,
                            const Number& number, const Run& run) {
    values_.clear();
    starts_.assign(1, 0);
    const auto place_among_operands = [&](Value value) {
      return value.node == NodeId{0} ? value.index : operands.size();
    };
    const auto of_value = [&](Value value) -> const Tensor& { return tensor_at(value, operands); };
    for (const Body::Call& call : body.calls) {
      const auto row = row_of_operands(call.operands, operands, place_among_operands);
      if (!row) gather_operands(call.operands, given_, of_value, number);
      results.clear();
      run(call, row.value_or(given_), results);
      for (const Tensor& result : results) values_.push_back(result);
      starts_.push_back(values_.size());
    }
    gather_operands(body.results, results, of_value, number);
  }

 private:
  [[nodiscard]] constexpr const Tensor& tensor_at(Value value, std::span<const Tensor> operands) const {
    const std::size_t source = to_index(value.node);
    const bool exists = source == 0 ? value.index < operands.size()
                                    : source < starts_.size() && value.index < starts_[source] - starts_[source - 1];
    require<GraphError>(exists, "its body reads a value that does not exist");
    return source == 0 ? operands[value.index] : values_[starts_[source - 1] + value.index];
  }

  std::vector<Tensor> values_;
  // Where each call's results begin among the values.
  std::vector<std::size_t> starts_;
  std::vector<Tensor> given_;
};

}  // namespace detail
}  // namespace metafx
