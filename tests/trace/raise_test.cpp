#include <metafx/analysis/cost.hpp>
#include <metafx/analysis/shapes.hpp>
#include <metafx/trace/module_paths.hpp>
#include <metafx/trace/raise.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::names_in;

// A chain of the given calls. Those without a module are left to be placed.
std::string placed(const std::vector<std::pair<AnyOp, std::string>>& calls, std::vector<ModuleInfo> modules = {}) {
  AnyGraph graph;
  graph.annotations().modules = std::move(modules);
  std::set<NodeId> unplaced;
  Value x = graph.placeholder("x", meta({2}));
  for (const auto& [op, module] : calls) {
    x = graph.call(CallFunction{}, op, {x}, {.module = module});
    if (module.empty()) unplaced.insert(x.node);
  }
  detail::ModulePlacer::place(graph, unplaced);
  std::vector<std::string_view> paths;
  for (const AnyNode node : graph.nodes()) {
    if (node.is_call()) paths.push_back(node.module());
  }
  return detail::join(paths, "|");
}

TEST_CASE("a call without a module goes to the innermost one around it") {
  const ops::Relu op;
  CHECK(
      placed({{op, ""}, {op, "h.1.attn.qkv"}, {op, ""}, {op, "h.1.attn.proj"}, {op, ""}, {op, "h.10.mlp"}, {op, ""}}) ==
      "|h.1.attn.qkv|h.1.attn|h.1.attn.proj|h|h.10.mlp|");
  CHECK(placed({{op, "a.fc"}, {op, ""}, {op, "a.fc"}}, {{"a", "Block"}, {"a.fc", "Linear", true, true}}) ==
        "a.fc|a|a.fc");
}

TEST_CASE("the layers of a Sequential are found from their neighbours") {
  const std::vector<ModuleInfo> modules{{"s", "Sequential", true, false, true},
                                        {"s.0", "Tanh", true},
                                        {"s.1", "Linear", true, true},
                                        {"s.2", "Identity", true},
                                        {"s.3", "ReLU", true},
                                        {"s.4", "GELU", true}};
  const std::vector<std::pair<AnyOp, std::string>> calls{
      {ops::Tanh{}, ""}, {ops::Sin{}, "s.1"}, {ops::InPlace<ops::Relu>{}, ""}, {ops::Gelu{}, ""}, {ops::Gelu{}, ""}};
  CHECK(placed(calls, modules) == "s.0|s.1|s.3|s.4|");
}

// What capture sees of `block`, which holds the Linear `block.fc` and then takes a sine.
Graph<> captured_block() {
  Graph graph;
  graph.annotations().modules = {{"", "Net"}, {"block", "Block"}, {"block.fc", "Linear", true, true}};
  const NodeOptions in_layer{.module = "block.fc"};
  const Value x = graph.placeholder("x", meta({2, 5, 3}));
  const Value weight = graph.call_function(ops::T{}, {graph.get_attr("block.fc.weight", meta({4, 3}))}, in_layer);
  Value y = graph.call_function(ops::Matmul{}, {x, weight}, in_layer);
  y = graph.call_function(ops::InPlace<ops::Add>{}, {y, graph.get_attr("block.fc.bias", meta({4}))}, in_layer);
  y = graph.call_function(ops::Sin{}, {y}, {.module = "block"});
  graph.output({graph.call_function(ops::View{{}, {-1}}, {y})});
  return graph;
}

struct BlocksAreLeaves : DefaultPolicy {
  static bool is_leaf(const ModuleInfo& module) { return module.type == "Block"; }
};

TEST_CASE("a raised node costs what its calls do, and hides its layer's state") {
  const Graph captured = captured_block();
  AnyGraph layers = detail::Raiser::raise(captured, DefaultPolicy());
  CHECK(names_in(layers) == "x block_fc sin view output");
  CHECK(layers.size() == 7);
  CHECK(named(layers, "block_fc").is<ops::Linear>());
  CHECK(named(layers, "view").is<CallMethod>());

  AnyGraph blocks = detail::Raiser::raise(captured, BlocksAreLeaves());
  CHECK(names_in(blocks) == "x block view output");
  for (AnyGraph* graph : {&layers, &blocks}) {
    verify(*graph);
    CHECK(total_cost(*graph) == total_cost(captured));
    propagate_shapes(*graph, {meta({7, 5, 3})});
    CHECK(named(*graph, "view").output().numel() == 7 * 5 * 4);
  }
}

}  // namespace
}  // namespace metafx
