// Three ways to write a pass: a typed visitor, a pattern, and a pair of lambdas. It needs no LibTorch.

#include <iostream>
#include <metafx/metafx.hpp>

namespace {

using namespace metafx;

bool approximate_gelu(Graph<>& graph) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    const auto approximate = [&](ProxyTracer& t) { return gelu(t.proxy(node.operands()[0]), "tanh"); };
    visit(
        node,
        [&](const ops::Gelu& op) {
          if (op.approximate == "none") rewriter.replace(node, approximate);
        },
        otherwise);
  }
  return rewriter.finish();
}

bool use_silu(Graph<>& graph) {
  return replace_pattern(graph, [](auto x) { return x * sigmoid(x); }, [](auto x) { return silu(x); }) > 0;
}

}  // namespace

int main() {
  const auto is_plain = [](const ops::Add& add) { return add.alpha == 1; };
  const auto multiply_add =
      rule(pattern<ops::Add>(pattern<ops::Mul>(capture("a"), capture("b")), capture("c")).where(is_plain),
           [](const Match& m) { return call(ops::Addcmul{}, m["c"], m["a"], m["b"]); });

  Graph graph =
      trace([](auto x, auto y) { return (gelu(x) * y) + sin(sigmoid(y) * y); }, meta_arg("x", {8}), meta_arg("y", {8}));
  fixed_point(pipeline(approximate_gelu, use_silu, multiply_add).verified())(graph);
  graph.print_tabular();
}
