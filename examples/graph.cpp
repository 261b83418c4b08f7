// Builds a graph by hand with an op of our own, visits it and costs it. It needs no LibTorch.

#include <iostream>
#include <metafx/step.hpp>

namespace {

using namespace metafx;

// The products of every row with every other.
struct RowProducts {
  static constexpr auto name = "mylib::row_products";
  static constexpr auto operands = "x";

  static constexpr MetaTensor infer(const MetaTensor& x) { return x.new_empty({x.size(0), x.size(0)}); }
  static constexpr Count flops(const MetaTensor& x) { return Count(2) * x.size(0) * x.numel(); }
};

constexpr auto build() {
  Graph<DefaultOps::With<RowProducts>> graph;
  Value x = graph.placeholder("x", meta({8, 512}));
  x = graph.call_module("fc", ops::Linear{}, {x, graph.get_attr("fc.weight", meta({2048, 512}))});
  x = graph.call_function(ops::Gelu{.approximate = "tanh"}, {x});
  graph.output({graph.call_function(ops::Mul{}, {graph.call_function(RowProducts{}, {x}), 0.5})});
  return graph;
}

static_assert(total_cost(build()).flops == (2 * 8 * 512 * 2048) + (2 * 8 * 8 * 2048));

}  // namespace

int main() {
  const auto graph = build();
  graph.print_tabular();

  int pointwise = 0;
  for (const auto& node : graph.nodes()) visit(node, [&](const ops::Pointwise&) { ++pointwise; }, otherwise);
  std::cout << pointwise << " pointwise ops, " << format_flops(total_cost(graph).flops) << ", a peak of "
            << format_bytes(Liveness(graph).peak_bytes()) << '\n';
}
