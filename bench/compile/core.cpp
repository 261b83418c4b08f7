// Traces, runs a pass of its own, and prints.

#include <metafx/metafx.hpp>

int main() {
  using namespace metafx;
  Graph graph = trace([](auto& t) { return relu(linear(t.input("x", {8, 512}), t.parameter("weight", {2048, 512}))); });
  for (const auto& node : graph.nodes()) {
    visit(node, [&](const ops::Relu& /*relu*/) { graph.set_op(node.id(), ops::Gelu{}); }, otherwise);
  }
  graph.print_tabular();
}
