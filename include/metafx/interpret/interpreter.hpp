#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

/// What an interpreter computes with. A default `Tensor` is an absent operand.
template <class D>
concept Domain =
    std::semiregular<typename D::Tensor> &&
    requires(D domain, AnyNode node, typename D::Tensor tensor, std::span<const typename D::Tensor> operands,
             std::vector<typename D::Tensor>& results, Scalar number) {
      { domain.placeholder(node, tensor) } -> std::same_as<typename D::Tensor>;
      { domain.get_attr(node) } -> std::same_as<typename D::Tensor>;
      { domain.number(number) } -> std::same_as<typename D::Tensor>;
      domain.call(node, operands, results);
    };

/// Watches an interpreter: it is called before each node, and after it with the node's results.
template <class O, class Tensor>
concept Observer = requires(O observer, AnyNode node, std::span<const Tensor> results) {
  observer.before(node);
  observer.after(node, results);
};

namespace detail {

[[noreturn]] inline void fail_to_read(AnyNode node, std::uint32_t index) {
  fail<GraphError>("result ", index, " of node ", node.name(), " is read but does not exist");
}

template <Domain D>
constexpr void call_naming_node(D& domain, AnyNode node, std::span<const typename D::Tensor> operands,
                                std::vector<typename D::Tensor>& results) {
  try {
    domain.call(node, operands, results);
  } catch (Error& error) {
    error.prepend(node.place());
    throw;
  }
}

// The values of one run. Each is dropped after its last use, which is what frees a real tensor.
template <class Tensor>
class Environment {
 public:
  constexpr explicit Environment(const AnyGraph& graph) : graph_(&graph), places_(graph.id_limit()) {
    slots_.reserve(graph.size());
  }

  constexpr void define(AnyNode node, std::vector<Tensor>& results) {
    const Place place{.first = slots_.size(), .count = results.size(), .is_defined = true};
    places_[to_index(node.id())] = place;
    for (Tensor& result : results) slots_.push_back({std::move(result), 0});
    results.clear();
    if constexpr (owns_resources) {
      if (place.count == 1) {
        slots_.back().reads_left = node.uses().size();
      } else {
        for (const Use use : node.uses()) ++slot(graph_->value_at(use)).reads_left;
      }
      for (Slot& defined : std::span(slots_).last(place.count)) drop_if_dead(defined);
    }
  }

  [[nodiscard]] constexpr bool has_run(NodeId node) const { return places_[to_index(node)].is_defined; }

  // The last reader gets the tensor itself.
  constexpr Tensor take(Value value) {
    Slot& held = slot(value);
    if (owns_resources && --held.reads_left == 0) return std::exchange(held.tensor, Tensor());
    return held.tensor;
  }

 private:
  static constexpr bool owns_resources = !std::is_trivially_destructible_v<Tensor>;

  struct Slot {
    Tensor tensor;
    std::size_t reads_left = 0;
  };
  struct Place {
    std::size_t first = 0;
    std::size_t count = 0;
    bool is_defined = false;
  };

  constexpr Slot& slot(Value value) {
    const Place& place = places_[to_index(value.node)];
    if (value.index >= place.count) fail_to_read(graph_->node(value.node), value.index);
    return slots_[place.first + value.index];
  }

  static constexpr void drop_if_dead(Slot& slot) {
    if (slot.reads_left == 0) slot.tensor = Tensor();
  }

  const AnyGraph* graph_;
  std::vector<Place> places_;
  std::vector<Slot> slots_;
};

// Several observers as one. They nest like scopes.
template <class... Observers>
struct NestedObservers {
  constexpr void before([[maybe_unused]] AnyNode node) {
    std::apply([&](Observers&... each) { (each.before(node), ...); }, observers);
  }

  template <class Tensor, std::size_t Left = sizeof...(Observers)>
  constexpr void after([[maybe_unused]] AnyNode node, [[maybe_unused]] std::span<const Tensor> results) {
    if constexpr (Left > 0) {
      std::get<Left - 1>(observers).after(node, results);
      after<Tensor, Left - 1>(node, results);
    }
  }

  std::tuple<Observers...> observers;
};

// One node of `Interpreter::run`, for code that pauses between nodes.
struct Stepper {
  template <class Tensor>
  static void run_node(auto& interpreter, AnyNode node, Environment<Tensor>& environment, const Tensor& input = {}) {
    interpreter.run_node(node, environment, input);
  }
};

}  // namespace detail

/// Runs a graph in one domain of values, watched by any number of observers. They nest like scopes: the first
/// is called first before a node, and last after it. It holds them by value, or by reference if they are
/// passed through `std::ref`.
template <Domain D, Observer<typename D::Tensor>... Observers>
class Interpreter {
 public:
  using Tensor = typename D::Tensor;

  constexpr explicit Interpreter(D domain, Observers... observers)
      : domain_(std::move(domain)), nested_{{std::forward<Observers>(observers)...}} {}

  /// Runs `graph` with a tensor for each placeholder, and returns its results. An error names its node.
  constexpr std::vector<Tensor> run(const AnyGraph& graph, std::span<const Tensor> inputs) {
    static_cast<void>(graph.results());
    detail::check_input_count(graph, inputs.size());
    detail::Environment<Tensor> environment(graph);
    std::size_t next_input = 0;
    for (const AnyNode node : graph.all_nodes()) {
      if (node.is<Placeholder>()) {
        run_node(node, environment, inputs[next_input++]);
      } else {
        run_node(node, environment);
      }
    }
    return std::exchange(operands_, {});
  }

  constexpr D& domain() { return domain_; }

  /// The observer of type `O`, with what it has recorded.
  template <class O>
  constexpr O& observer() {
    return std::get<O>(nested_.observers);
  }

 private:
  friend struct detail::Stepper;

  // `input` is for a placeholder.
  constexpr void run_node(AnyNode node, detail::Environment<Tensor>& environment, const Tensor& input = {}) {
    results_.clear();
    detail::gather_operands(
        node.operands(), operands_, [&](Value value) { return environment.take(value); },
        [&](Scalar number) { return domain_.number(number); });
    nested_.before(node);
    if (node.is<Placeholder>()) results_.push_back(domain_.placeholder(node, input));
    if (node.is<GetAttr>()) results_.push_back(domain_.get_attr(node));
    if (node.is_call()) detail::call_naming_node(domain_, node, operands_, results_);
    nested_.after(node, std::span<const Tensor>(results_));
    if (node.is<Output>()) return;

    operands_.clear();
    environment.define(node, results_);
  }

  D domain_;
  detail::NestedObservers<Observers...> nested_;
  std::vector<Tensor> operands_;
  std::vector<Tensor> results_;
};

/// An observer that is passed through `std::ref` is held by reference.
template <class D, class... Observers>
Interpreter(D, Observers...) -> Interpreter<D, std::unwrap_reference_t<Observers>...>;

}  // namespace metafx
