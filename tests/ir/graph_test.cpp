#include <algorithm>
#include <random>
#include <ranges>
#include <sstream>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::names_in;
using testing::perceptron;

TEST_CASE("a graph has the six kinds of node, and prints them") {
  Graph graph = perceptron();
  const Value relu = named(graph, "relu").value();
  graph.call_function(ops::Chunk{.chunks = 2},
                      {graph.call_function(ops::Mul{}, {relu, graph.get_attr("gain", meta({32}))})});
  graph.call_function(ops::Cat{}, {named(graph, "chunk").value(1), relu});
  std::ostringstream out;
  graph.print_tabular(out);
  CHECK(out.str() == R"(opcode         name    target  args                kwargs             results
-------------  ------  ------  ------------------  -----------------  ------------------------------
placeholder    x       x       ()                  {}                 float32[8, 16]
call_module    fc1     fc1     (x)                 {}                 float32[8, 32]
call_method    relu    relu    (fc1)               {}                 float32[8, 32]
call_module    fc2     fc2     (relu)              {}                 float32[8, 4]
get_attr       gain    gain    ()                  {}                 float32[32]
call_function  mul     mul     (relu, gain)        {}                 float32[8, 32]
call_function  chunk   chunk   (mul)               {chunks=2, dim=0}  float32[4, 32], float32[4, 32]
call_function  cat     cat     ([chunk[1], relu])  {dim=0}            float32[12, 32]
output         output  output  (fc2)               {}
)");
}

TEST_CASE("visit reaches the op of any kind of call, and the other kinds") {
  STATIC_CHECK(std::ranges::forward_range<detail::NodeRange<Node<>>>);
  const Graph graph = perceptron();
  std::string seen;
  for (const auto& node : graph.all_nodes()) {
    visit(
        node, [&](const ops::Linear&) { seen += 'L'; }, [&](const ops::Pointwise&) { seen += 'p'; },
        [&](const GetAttr& attribute) { seen += attribute.target.substr(2, 1); }, otherwise);
  }
  CHECK(seen == "1Lp2L");
}

TEST_CASE("names are unique identifiers") {
  Graph graph;
  const Value x = graph.placeholder("0.my input", meta({2}));
  graph.call_function(ops::Relu{}, {x});
  graph.call_function(ops::Relu{}, {x});
  graph.call_function(Opaque{"mylib::relu"}, {x});
  CHECK(names_in(graph) == "_0_my_input relu relu_1 relu_2");
  CHECK(graph.node(x.node).target() == "0.my input");
}

TEST_CASE("insertion points are scoped, with placeholders first and the output last") {
  Graph graph = perceptron();
  const Value relu = named(graph, "relu").value();
  {
    const auto after = graph.inserting_after(relu.node);
    graph.call_function(ops::Sin{}, {graph.call_function(ops::Cos{}, {relu})});
    graph.placeholder("y");
  }
  graph.call_function(ops::Exp{}, {relu});
  CHECK(names_in(graph) == "x y fc1 relu cos sin fc2 exp output");
  CHECK_NOTHROW(verify(graph));
}

TEST_CASE("a node can be replaced while the graph is walked") {
  Graph graph = perceptron();
  for (const auto& node : graph.nodes()) {
    if (!node.is<ops::Relu>()) continue;
    CHECK_THROWS_WITH(graph.erase(node.id()), "cannot erase node relu: fc2 reads it");
    const auto before = graph.inserting_before(node.id());
    graph.replace_all_uses(node.value(), graph.call_function(ops::Gelu{}, {node.operands()[0]}));
    graph.erase(node.id());
  }
  CHECK(names_in(graph) == "x fc1 gelu fc2 output");
  CHECK_NOTHROW(verify(graph));
}

TEST_CASE("a bad edit is refused, names its node, and changes nothing") {
  Graph graph = perceptron();
  const auto revision = graph.revision();
  const Value x = named(graph, "x").value();
  CHECK_THROWS_WITH(graph.call_module("head", ops::Linear{}, {x, named(graph, "fc2_weight").value()}),
                    "head (linear): input has 16 features, weight [4, 32] expects 32");
  CHECK_THROWS_WITH(graph.call_function(ops::Relu{}, {x, x}), says("relu: takes 1 operands"));
  CHECK_THROWS_WITH(graph.call_function(ops::Relu{}, {x.sibling(1)}), says("x has no result 1"));
  CHECK_THROWS_WITH(graph.call_function(ops::Relu{}, {Value{NodeId{99}}}), says("another graph"));
  CHECK_THROWS_WITH(graph.output({x}), says("already"));
  CHECK(graph.revision() == revision);
  CHECK(graph.size() == 7);
}

TEST_CASE("the verifier finds what single edits cannot") {
  Graph graph = perceptron();
  SECTION("a read before the value is made") {
    graph.set_operand({named(graph, "relu").id(), 0}, named(graph, "fc2").value());
    CHECK_THROWS_WITH(verify(graph), "node relu reads fc2, which does not come before it");
  }
  SECTION("no output") {
    graph.erase(named(graph, "output").id());
    CHECK_THROWS_WITH(verify(graph), says("no output"));
  }
  SECTION("a method of a number") {
    graph.set_operand({named(graph, "relu").id(), 0}, 1.0);
    CHECK_THROWS_WITH(verify(graph), says("must be a tensor"));
  }
  SECTION("an opaque call without its operands") {
    graph.call_function(Opaque{"f", "default", {{"self", OperandRange{0}}}}, {});
    CHECK_THROWS_WITH(verify(graph), says("lacks the operands of its argument 'self'"));
  }
}

std::vector<Use> uses_by_search(const AnyGraph& graph, NodeId source) {
  std::vector<Use> uses;
  for (const AnyNode node : graph.nodes()) {
    for (std::uint32_t position = 0; position < node.operands().size(); ++position) {
      if (node.operands()[position].value().value_or(Value{}).node == source) uses.push_back({node.id(), position});
    }
  }
  return uses;
}

TEST_CASE("use lists stay right under random edits") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  Graph graph;
  std::vector<Value> values{graph.placeholder("x", meta({2}))};
  const auto any = [&] { return values[random() % values.size()]; };
  for (int edit = 0; edit < 600; ++edit) {
    const Value chosen = any();
    const AnyNode node = graph.node(chosen.node);
    const auto kind = random() % 4;
    if (kind == 0) graph.replace_all_uses(chosen, any());
    if (kind == 1 && node.is_call() && node.uses().empty()) {
      graph.erase(chosen.node);
      std::erase(values, chosen);
    }
    if (kind >= 2) values.push_back(graph.call_function(ops::Add{}, {chosen, any()}));
  }
  CHECK(graph.size() == values.size());
  for (const AnyNode node : graph.nodes())
    CHECK(std::ranges::is_permutation(node.uses(), uses_by_search(graph, node.id())));
}

}  // namespace
}  // namespace metafx
