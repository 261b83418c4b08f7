// The core: graphs, visitors, ops, passes, observers and analyses.

#include <metafx/metafx.hpp>
#include <span>
#include <vector>

#include "expect.hpp"

namespace compat::graphs {
namespace {

using namespace metafx;

struct Gram {
  static constexpr auto name = "compat::gram";
  static constexpr auto operands = "x";

  Int repeats = 1;
  static constexpr auto attributes = fields(Field{"repeats", &Gram::repeats});

  static constexpr MetaTensor infer(const MetaTensor& x) {
    require(x.dim() == 2, "x must be a matrix, not ", x);
    return x.new_empty({x.size(0), x.size(0)});
  }
  [[nodiscard]] constexpr Count flops(const MetaTensor& x) const { return Count(2) * repeats * x.size(0) * x.numel(); }
};

struct CallCounter {
  void before(AnyNode node) { calls += node.is_call() ? 1 : 0; }
  void after(AnyNode /*node*/, std::span<const MetaTensor> /*results*/) {}
  int calls = 0;
};

constexpr auto layer = [](auto& t) { return relu(linear(t.input("x", {8, 16}), t.parameter("weight", {32, 16}))); };
static_assert(flops(layer) == 2 * 8 * 16 * 32);
static_assert(inspect(trace(layer)).parameters == 32 * 16);

void builds_and_analyses() {
  Graph<DefaultOps::With<Gram>> graph;
  const Value x = graph.placeholder("x", meta({4, 3}));
  const Value gram = graph.call_function(Gram{.repeats = 2}, {x});
  graph.output({graph.call_method(ops::Mul{}, {gram, 0.5})});
  verify(graph);
  expect(total_cost(graph).flops == 2 * 2 * 4 * 12, "total_cost");
  expect(node_costs(graph)[graph.node(gram.node)].has_value(), "node_costs");
  expect(Liveness(graph).peak_bytes() == 4 * (12 + 16 + 16), "Liveness");
  expect(graph.node(gram.node).op().get<Gram>().repeats == 2, "AnyOp::get");
  expect(infer_shapes(graph, {meta({7, 3})})[graph.node(gram.node)][0].sizes == Dims{7, 7}, "infer_shapes");
  expect(throws<ShapeError>([&] { propagate_shapes(graph, {meta({7})}); }), "ShapeError");
  expect(throws<GraphError>([&] { graph.erase(gram.node); }), "GraphError");
  expect(has(written([&](auto& out) { graph.print_tabular(out); }), "call_method"), "print_tabular");
  expect(has(written([&](auto& out) { write_dot(graph, out); }), "digraph"), "write_dot");

  CallCounter counter;
  const std::vector inputs{meta({5, 3}, DType::Float16)};
  expect(Interpreter(MetaDomain{}, std::ref(counter)).run(graph, inputs)[0].nbytes() == 50, "Interpreter");
  expect(counter.calls == 2, "an observer");
}

void visits() {
  const Graph graph = trace(layer);
  int pointwise = 0;
  for (const auto& node : graph.nodes()) visit(node, [&](const ops::Pointwise& /*op*/) { ++pointwise; }, otherwise);
  expect(pointwise == 1, "visit");
  expect(placeholders(graph).at(0).target() == "x" && parameter_count(graph) == 512, "placeholders");
  expect(split_module(graph, 2, Balance::Memory).size() == 2, "split_module");
}

void rewrites() {
  Graph graph =
      trace([](auto x, auto y) { return ((x * sigmoid(x)) * y) + gelu(y); }, meta_arg("x", {8}), meta_arg("y", {8}));
  const auto before = fingerprint(graph);
  expect(replace_pattern(
             graph, [](auto x) { return x * sigmoid(x); }, [](auto x) { return silu(x); }) == 1,
         "replace_pattern");
  const auto fuse = rule(pattern<ops::Add>(pattern<ops::Mul>(capture("a"), capture("b")), capture("c")),
                         [](const Match& m) { return call(ops::Addcmul{}, m["c"], m["a"], m["b"]); });
  expect(fixed_point(pipeline(fuse, eliminate_common_subexpressions, eliminate_dead_code).verified())(graph),
         "pipeline");
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (node.is<ops::Gelu>()) rewriter.replace(node, [&](ProxyTracer& t) { return relu(t.proxy(node.operands()[0])); });
  }
  expect(rewriter.finish() && fingerprint(graph) != before, "Rewriter");
  expect(graph.size() == 6, "two inputs, silu, relu, addcmul and the output");
}

}  // namespace
}  // namespace compat::graphs

int main() {
  using namespace compat::graphs;
  return compat::run(builds_and_analyses, visits, rewrites);
}
