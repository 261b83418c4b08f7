#include <memory>
#include <metafx/interpret/interpreter.hpp>
#include <string>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

// Numbers on the heap, so that the test can see when each is freed.
struct Arithmetic {
  using Tensor = std::shared_ptr<double>;

  std::vector<std::weak_ptr<double>> made;
  std::vector<long> alive_at_call;

  static Tensor placeholder(AnyNode /*node*/, const Tensor& input) { return input; }
  static Tensor get_attr(AnyNode /*node*/) { return std::make_shared<double>(10); }
  static Tensor number(Scalar value) { return std::make_shared<double>(value.to_double()); }

  void call(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) {
    require<Error>(!node.is<ops::Div>(), "cannot divide");
    alive_at_call.push_back(std::ranges::count_if(made, [](const auto& value) { return !value.expired(); }));
    results.push_back(
        std::make_shared<double>(node.is<ops::Add>() ? *operands[0] + *operands[1] : *operands[0] * *operands[1]));
    made.emplace_back(results.back());
  }
};

template <char Mark>
struct Log {
  std::string* text;

  void before(AnyNode node) const { *text += node.is_call() ? std::string{'<', Mark} : ""; }
  void after(AnyNode node, std::span<const Arithmetic::Tensor> /*results*/) const {
    *text += node.is_call() ? std::string{Mark, '>'} : "";
  }
};

const std::vector<Arithmetic::Tensor>& three() {
  static const std::vector inputs{std::make_shared<double>(3)};
  return inputs;
}

TEST_CASE("an interpreter computes in its domain, and frees each value after its last use") {
  Graph graph;
  const Value x = graph.placeholder("x");
  const Value a = graph.call_function(ops::Mul{}, {x, graph.get_attr("w", meta({}))});
  graph.call_function(ops::Mul{}, {a, a});  // never read
  const Value b = graph.call_function(ops::Add{}, {a, 1});
  const Value c = graph.call_function(ops::Add{}, {b, a});
  graph.output({graph.call_function(ops::Mul{}, {c, 2}), x});

  Interpreter interpreter{Arithmetic{}};
  const auto results = interpreter.run(graph, three());
  REQUIRE(results.size() == 2);
  CHECK(*results[0] == 122);
  CHECK(*results[1] == 3);
  CHECK(interpreter.domain().alive_at_call == std::vector<long>{0, 1, 1, 2, 1});
}

TEST_CASE("observers nest around each node") {
  Graph graph;
  graph.output({graph.call_function(ops::Add{}, {graph.placeholder("x"), 1})});
  std::string text;
  Interpreter(Arithmetic{}, Log<'a'>{&text}, Log<'b'>{&text}).run(graph, three());
  CHECK(text == "<a<bb>a>");
}

TEST_CASE("an interpreter's errors name the node") {
  Graph graph;
  graph.output({graph.call_function(ops::Div{}, {graph.placeholder("x"), 2}, {.module = "head.norm"})});
  Interpreter interpreter{Arithmetic{}};
  CHECK_THROWS_WITH(interpreter.run(graph, three()), "head.norm (div): cannot divide");
  CHECK_THROWS_WITH(interpreter.run(graph, {}), "the graph takes 1 inputs, but was given 0");
}

}  // namespace
}  // namespace metafx
