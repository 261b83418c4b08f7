#include <metafx/ir/fingerprint.hpp>
#include <metafx/ir/lowered_graph.hpp>
#include <metafx/report/graph_dot.hpp>
#include <metafx/trace/trace.hpp>
#include <sstream>
#include <string>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::names_in;

Graph<> five_calls() {
  return trace([](auto x) { return log(exp(tanh(cos(sin(x))))); }, meta_arg("x", {2}));
}

void enclose(AnyGraph& graph, std::string_view first, std::string_view last, RegionKind kind = RegionKind::Checkpoint) {
  metafx::enclose(graph, named(graph, first).id(), named(graph, last).id(), kind);
}

std::string regions_in(const AnyGraph& graph) {
  const std::vector<std::string> names = detail::region_names(graph);
  std::vector<std::string> by_call;
  for (const AnyNode node : graph.nodes()) {
    if (node.is_call())
      by_call.push_back(node.region() == RegionId::None ? "-" : names[static_cast<std::size_t>(node.region())]);
  }
  return detail::join(by_call, " ");
}

TEST_CASE("regions nest in whatever order they are made, and are named by their places") {
  Graph graph = five_calls();
  enclose(graph, "log", "log", RegionKind::Offload);
  enclose(graph, "tanh", "tanh");
  enclose(graph, "sin", "tanh");
  enclose(graph, "sin", "sin");
  CHECK(regions_in(graph) == "checkpoint_0_0 checkpoint_0 checkpoint_0_1 - offload_1");
  CHECK_NOTHROW(verify(graph));
  CHECK_THROWS_WITH(enclose(graph, "cos", "exp"), says("would overlap"));
  CHECK_THROWS_WITH(enclose(graph, "exp", "sin"), says("in order"));
  CHECK_THROWS_WITH(enclose(graph, "x", "sin"), says("in order"));

  std::ostringstream text;
  graph.print_tabular(text);
  write_dot(graph, text);
  CHECK_THAT(text.str(), says("float32[2]  checkpoint_0_1\n") && says("subgraph cluster_offload_1 {"));
}

TEST_CASE("a region stays one run of calls") {
  Graph graph = five_calls();
  enclose(graph, "cos", "exp");
  for (const char* place : {"cos", "tanh"}) {
    const auto scope = graph.inserting_before(named(graph, place).id());
    graph.call_function(ops::Neg{}, {named(graph, "x").value()});
  }
  CHECK(regions_in(graph) == "- - checkpoint_0 checkpoint_0 checkpoint_0 checkpoint_0 -");
  graph.set_region(named(graph, "tanh").id(), RegionId::None);
  CHECK_THROWS_WITH(verify(graph), says("node exp is in a region that has ended"));
  CHECK_THROWS_WITH(graph.set_parent(RegionId{0}, RegionId{0}), says("inside itself"));
  CHECK_THROWS_WITH(graph.set_region(named(graph, "x").id(), RegionId{0}), says("no call"));
}

TEST_CASE("each region runs as a function of the values that cross its edge") {
  Graph graph = five_calls();
  graph.set_operand({named(graph, "log").id(), 0}, named(graph, "cos").value());
  enclose(graph, "cos", "exp");
  enclose(graph, "tanh", "tanh");
  const detail::LoweredGraph lowered = detail::lower(graph);
  CHECK(names_in(lowered.graph) == "x sin cos log output");
  CHECK(names_in(lowered.regions.at(0).graph) == "sin cos tanh exp output");
  CHECK(lowered.regions.at(0).regions.at(0).name == "checkpoint_0_0");
}

TEST_CASE("a fingerprint follows what a graph does, not its names") {
  Graph graph = five_calls();
  const auto before = fingerprint(graph);
  graph.rename(named(graph, "sin").id(), "first call");
  CHECK(named(graph, "first_call").is<ops::Sin>());
  CHECK(fingerprint(graph) == before);
  enclose(graph, "cos", "exp");
  const auto with_region = fingerprint(graph);
  CHECK(with_region != before);
  graph.set_op(named(graph, "log").id(), ops::Log2{});
  CHECK(fingerprint(graph) != with_region);
}

TEST_CASE("names stay text in DOT") {
  Graph graph;
  graph.output({graph.placeholder("a\"];\n&lt;\\", meta({2}))});
  std::ostringstream text;
  write_dot(graph, text);
  CHECK_THAT(text.str(), says(R"(placeholder a\"];?&amp;lt;\\\nfloat32[2]"];)"));
}

}  // namespace
}  // namespace metafx
