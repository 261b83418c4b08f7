#include <array>
#include <metafx/analysis/shapes.hpp>
#include <metafx/trace/trace.hpp>
#include <models/transformer.hpp>
#include <tuple>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::names_in;

constexpr auto block = [](auto& t) {
  const Proxy x = t.input("x", {8, 512});
  return relu(linear(x, t.parameter("weight", {2048, 512})));
};
static_assert(flops(block) == 2 * 8 * 512 * 2048);

TEST_CASE("a transformer's figures are known at compile time") {
  constexpr models::Transformer model{.vocabulary = 1000, .width = 64, .heads = 4, .layers = 8};
  constexpr Int batch = 2;
  constexpr Int length = 32;
  constexpr Inspection figures = inspect(trace(model, meta_arg("ids", {batch, length}, DType::Int64)));

  constexpr Int tokens = batch * length;
  constexpr Int parameters = (1000 * 64) + (8 * ((12 * 64 * 64) + (13 * 64))) + (2 * 64);
  STATIC_CHECK(figures.nodes >= 200);
  STATIC_CHECK(figures.output.sizes == Dims{batch, length, 1000});
  STATIC_CHECK(figures.parameters == parameters);
  STATIC_CHECK(figures.flops == 2 * tokens * ((8 * ((12 * 64 * 64) + (2 * length * 64))) + (64 * 1000)));
  // The peak is at the head, with its input and its logits.
  STATIC_CHECK(figures.peak_bytes == (4 * parameters) + (8 * tokens) + (4 * tokens * (64 + 1000)));
}

TEST_CASE("without meta args a graph has no shapes, and gets them later") {
  Graph graph = trace([](auto x, auto y) { return std::tuple{2 - relu(matmul(x, y)), 1 / x.sum(0)}; });
  CHECK(names_in(graph) == "input input_1 matmul relu rsub sum reciprocal mul output");
  CHECK_FALSE(graph.has_metadata());
  for (const Int rows : {3, 7}) {
    propagate_shapes(graph, {meta({rows, 4}), meta({4, 5})});
    CHECK(graph.metadata(graph.results()[0]).sizes == Dims{rows, 5});
  }
  CHECK_THROWS_WITH(trace([](auto x) { return x.view({x.size(0), -1}); }), says("pass meta args"));
}

TEST_CASE("a graph that read a size holds only for that size") {
  const auto branching = [](auto& t, auto x) {
    if (x.size(0) > 1) x = x.sum(0);
    return linear(x, t.parameter("weight", {2, 2}));
  };
  CHECK(names_in(trace(branching, meta_arg("x", {1, 2, 2}))) == "x weight linear output");
  Graph graph = trace(branching, meta_arg("x", {2, 2, 2}));
  CHECK(names_in(graph) == "x sum weight linear output");
  CHECK(named(graph, "sum").is<CallMethod>());
  CHECK_THROWS_WITH(propagate_shapes(graph, {meta({1, 2, 2})}), says("traced for [2, 2, 2]"));

  Graph generic = trace([](Proxy x) { return -x; }, meta({2}));
  CHECK_NOTHROW(propagate_shapes(generic, {meta({9, 9})}));
}

TEST_CASE("plain arguments are baked in, and results may be nested") {
  const auto scaled = [](auto x, double factor, bool split) { return std::tuple(x * factor, x.chunk(split ? 2 : 1)); };
  const Graph graph = trace(scaled, meta({4}), 0.5, true);
  CHECK(graph.results().size() == 3);
  CHECK(named(graph, "mul").operands()[1].number() == Scalar(0.5));
}

TEST_CASE("the tracer keeps module paths, regions and tied parameters") {
  const Graph graph = trace([](auto& t) {
    Proxy x = t.input("x", {2, 4});
    const auto layer = [&] { return linear(x, t.parameter("weight", {4, 4})); };
    x = t.module("layers", 12, layer);
    x = t.region(RegionKind::Checkpoint, [&] { return t.module("layers", 12, layer); });
    return relu(x);
  });
  CHECK(names_in(graph) == "x layers_12_weight linear linear_1 relu output");
  CHECK(named(graph, "linear_1").module() == "layers.12");
  CHECK(named(graph, "linear_1").region() != RegionId::None);
  CHECK(named(graph, "relu").region() == RegionId::None);
  CHECK(parameter_count(graph) == 16);

  const auto clash = [](auto& t) { return std::array{t.parameter("w", {2}), t.parameter("w", {3})}; };
  CHECK_THROWS_WITH(trace(clash), says("cannot also be"));
}

TEST_CASE("a proxy's errors name the op") {
  CHECK_THROWS_WITH(trace([](auto x) { return matmul(x, x); }, meta({2, 3})), says("matmul: cannot multiply"));
  CHECK_THROWS_WITH(Proxy().sum(), says("absent"));
}

}  // namespace
}  // namespace metafx
