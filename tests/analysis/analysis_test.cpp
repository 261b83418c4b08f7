#include <metafx/analysis/cost.hpp>
#include <metafx/analysis/liveness.hpp>
#include <metafx/analysis/shapes.hpp>

#include "checks.hpp"
#include "custom_ops.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::perceptron;

TEST_CASE("shapes propagate for new inputs") {
  Graph graph = perceptron(MetaTensor{});
  CHECK_THROWS_WITH(named(graph, "fc2").output(), says("call propagate_shapes"));
  CHECK_THROWS_WITH(total_cost(graph), says("call propagate_shapes"));

  propagate_shapes(graph, {meta({5, 3, 16})});
  CHECK(named(graph, "fc2").output().sizes == Dims{5, 3, 4});
  CHECK(named(graph, "fc2").output().requires_grad);

  CHECK_THROWS_WITH(propagate_shapes(graph, {meta({5, 17})}),
                    "fc1 (linear): input has 17 features, weight [32, 16] expects 16");
  CHECK(named(graph, "x").output().sizes == Dims{5, 3, 16});
}

TEST_CASE("an opaque op has only the results that a fallback gives, and no cost") {
  Graph graph;
  graph.output({graph.call_function(Opaque{"einsum"}, {graph.placeholder("x", meta({3}))})});
  CHECK_THROWS_WITH(propagate_shapes(graph), says("einsum: its op is not in the op set"));

  propagate_shapes(graph,
                   [](const AnyOp&, Mode, MetaTensors, std::vector<MetaTensor>& results) { results = {meta({7})}; });
  CHECK(named(graph, "einsum").output().sizes == Dims{7});
  CHECK_FALSE(node_costs(graph)[named(graph, "einsum")]);
  CHECK_THROWS_WITH(total_cost(graph), says("the cost of einsum is unknown"));
}

TEST_CASE("an op that says nothing of its cost is not free") {
  Graph<OpSet<testing::Gram, testing::Mystery>> graph;
  const Value gram = graph.call_function(testing::Gram{.repeats = 3}, {graph.placeholder("x", meta({5, 7}))});
  CHECK(total_cost(graph).flops == 3 * 2 * 5 * 5 * 7);
  graph.call_function(testing::Mystery{}, {gram});
  CHECK_THROWS_WITH(total_cost(graph), says("unknown"));
}

TEST_CASE("costs and liveness run in constant evaluation") {
  STATIC_CHECK(total_cost(perceptron()).flops == (2 * 8 * 16 * 32) + (2 * 8 * 32 * 4));
  STATIC_CHECK(total_cost(perceptron()).elementwise == 8 * 32);
  // The input, both weights, and the operand and result of the ReLU.
  STATIC_CHECK(Liveness(perceptron()).peak_bytes() == Int{4} * ((8 * 16) + (32 * 16) + (4 * 32) + (2 * 8 * 32)));
}

TEST_CASE("bytes moved count what is really read") {
  Graph graph;
  const Value table = graph.placeholder("table", meta({1000, 8}));
  const Value rows = graph.call_function(ops::Embedding{}, {table, graph.placeholder("ids", meta({5}, DType::Int64))});
  graph.call_function(ops::Reshape{.shape = {40}}, {rows});
  graph.call_function(ops::Reshape{.shape = {40}}, {graph.call_function(ops::T{}, {rows})}, {.name = "copying"});
  graph.call_function(ops::Sum{}, {graph.call_function(ops::Expand{.size = {100, 5, 8}}, {rows})});
  const auto costs = node_costs(graph);
  CHECK(costs[named(graph, "embedding")] == Cost{.bytes_moved = (2 * 160) + 40});
  CHECK(costs[named(graph, "reshape")] == Cost{});
  CHECK(costs[named(graph, "copying")] == Cost{.bytes_moved = 2 * 160});
  CHECK(costs[named(graph, "sum")] == Cost{.elementwise = 4000, .bytes_moved = 160 + 4});
}

TEST_CASE("a stale result is an error") {
  Graph graph = perceptron();
  const auto costs = node_costs(graph);
  CHECK_THROWS_WITH(costs[named(perceptron(meta({9, 16})), "relu")], says("another graph"));

  graph.replace_all_uses(named(graph, "relu").value(), named(graph, "fc1").value());
  CHECK_THROWS_WITH(costs[named(graph, "fc1")], says("run the analysis again"));
  CHECK_THROWS_WITH(Liveness(graph), says("older than an edit"));
  propagate_shapes(graph);
  CHECK(node_costs(graph)[named(graph, "fc1")].value_or(Cost{}).flops == 2 * 8 * 16 * 32);
}

TEST_CASE("a view keeps its whole storage alive, and an in-place op adds none") {
  Graph graph;
  const Value big = graph.call_function(ops::Exp{}, {graph.placeholder("x", meta({100}))});
  const Value slice =
      graph.call_function(ops::Slice{.end = 2}, {graph.call_function(ops::InPlace<ops::Relu>{}, {big})});
  const Value small = graph.call_function(ops::Sin{}, {slice});
  graph.output({graph.call_function(ops::Cos{}, {small})});

  const Liveness liveness(graph);
  CHECK(liveness.live_bytes(named(graph, "relu_")) == 800);
  CHECK(liveness.live_bytes(named(graph, "cos")) == 400 + 8 + 8);
  CHECK(liveness.peak_bytes() == 808);
  CHECK(liveness.peak_node() == small.node);
  CHECK(liveness.breakdown(named(graph, "sin")) == MemoryBreakdown{.inputs = 400, .temporaries = 408});

  SECTION("a hold outlasts the last use, and survives the erasure of its node") {
    const Value unused = graph.call_function(ops::Tan{}, {small});
    graph.annotations().holds.push_back({big, unused.node});
    graph.erase(unused.node);
    CHECK(Liveness(graph).peak_bytes() == 816);
  }
}

}  // namespace
}  // namespace metafx
