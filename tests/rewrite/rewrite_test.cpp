#include <metafx/passes/bias.hpp>
#include <metafx/rewrite/pipeline.hpp>
#include <metafx/rewrite/rule.hpp>
#include <string>
#include <tuple>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::names_in;

constexpr auto in_place_relu = ops::InPlace<ops::Relu>{};

template <class F>
std::string after(const Pass auto& pass, const F& program) {
  Graph graph = trace(program, meta_arg("x", {3, 3}), meta_arg("y", {3, 3}));
  const bool has_changed = pass(graph);
  verify(graph);
  CHECK(graph.has_metadata());
  return has_changed ? names_in(graph) : "unchanged";
}

auto fuse_multiply_add() {
  return rule(pattern<ops::Add>(pattern<ops::Mul>(capture("a"), capture("b")), capture("c")),
              [](const Match& m) { return call(ops::Addcmul{}, m["c"], m["a"], m["b"]); });
}

auto drop_times_one() {
  return rule(pattern<ops::Mul>(capture("a"), 1), [](const Match& m) { return m["a"]; });
}

TEST_CASE("a pattern matches op types, both ways round where that is the same") {
  CHECK(after(fuse_multiply_add(), [](auto x, auto y) { return (x * y) + x; }) == "x y addcmul output");
  CHECK(after(fuse_multiply_add(), [](auto x, auto y) { return x + (x * y); }) == "x y addcmul output");
  CHECK(after(fuse_multiply_add(), [](auto x, auto y) { return (x * y) - x; }) == "unchanged");
  const auto shared = [](auto x, auto y) {
    const Proxy product = x * y;
    return std::tuple{product + x, product};
  };
  CHECK(after(fuse_multiply_add(), shared) == "x y mul addcmul output");
}

TEST_CASE("one name captures one operand, and matching backtracks to find it") {
  const auto factor = rule(pattern<ops::Add>(pattern<ops::Mul>(capture("a"), capture("b")), capture("a")),
                           [](const Match& m) { return m["a"] * (m["b"] + 1); });
  CHECK(after(factor, [](auto x, auto y) { return (x * y) + y; }) == "x y add mul_1 output");
  CHECK(after(factor, [](auto x, auto y) { return (x * x) + y; }) == "unchanged");
}

TEST_CASE("predicates see attributes and operands") {
  const auto is_input = [](const Operand& operand, const AnyGraph& graph) {
    return graph.node(operand.value()->node).is<Placeholder>();
  };
  const auto exact = pattern<ops::Gelu>(capture("a").where(is_input)).where([](const ops::Gelu& op) {
    return op.approximate == "none";
  });
  const auto to_relu =
      rule(exact.as("whole"), [](const Match& m) { return m.node("whole").is<ops::Gelu>() ? relu(m["a"]) : Proxy(); });
  CHECK(after(to_relu, [](auto x, auto y) { return std::tuple{gelu(gelu(x)), gelu(y, "tanh")}; }) ==
        "x y relu gelu_1 gelu_2 output");
  CHECK_THROWS_WITH(after(rule(exact, [](const Match& m) { return m["b"]; }), [](auto x, auto) { return gelu(x); }),
                    says("no capture 'b'"));
}

TEST_CASE("replace_pattern takes two lambdas") {
  Graph graph = trace([](auto x, auto y) { return std::tuple{x * sigmoid(x), sigmoid(y) * y, x * sigmoid(y)}; },
                      meta({2}), meta({2}));
  CHECK(replace_pattern(graph, [](auto x) { return x * sigmoid(x); }, [](auto x) { return silu(x); }) == 2);
  CHECK(names_in(graph) == "input input_1 silu silu_1 sigmoid_2 mul_2 output");
  CHECK(replace_pattern(graph, [](auto x) { return gelu(silu(x), "tanh"); }, [](auto x) { return x; }) == 0);
  CHECK_THROWS_WITH(replace_pattern(
                        graph, [](auto x, auto) { return -x; }, [](auto x, auto) { return x; }),
                    says("each of its arguments"));
}

TEST_CASE("a read does not move past a write") {
  const auto written_between = [](auto x, auto y) {
    const Proxy product = x * y;
    y.t().call(in_place_relu);
    return product + x;
  };
  CHECK(after(fuse_multiply_add(), written_between) == "unchanged");
  const auto written_after = [](auto x, auto y) {
    const Proxy sum = (x * y) + x;
    return std::tuple{sum.call(in_place_relu), y.call(in_place_relu)};
  };
  CHECK(after(fuse_multiply_add(), written_after) == "x y addcmul relu_ relu__1 output");
}

TEST_CASE("a copy becomes an alias only where nothing could tell") {
  CHECK(after(drop_times_one(), [](auto x, auto) { return sin(x * 1); }) == "x y sin output");
  CHECK(after(drop_times_one(), [](auto x, auto) { return sin((x * 1).call(in_place_relu)); }) == "unchanged");
  CHECK(after(drop_times_one(), [](auto x, auto) { return x * 1; }) == "unchanged");
  CHECK(after(drop_times_one(), [](auto x, auto) { return sin(x) * 1; }) == "x y sin output");
}

TEST_CASE("random calls, other sizes and layouts that a view minds are declined") {
  const auto drop_dropout = rule(pattern<ops::Dropout>(capture("a")), [](const Match& m) { return m["a"]; });
  CHECK(after(drop_dropout, [](auto x, auto) { return sin(dropout(x, 0.5, true)); }) == "unchanged");
  CHECK(after(drop_dropout, [](auto x, auto) { return sin(dropout(x, 0.5, false)); }) == "x y sin output");

  const auto drop_sum = rule(pattern<ops::Sum>(capture("a")), [](const Match& m) { return m["a"] * 3; });
  CHECK(after(drop_sum, [](auto x, auto) { return x.sum(0); }) == "unchanged");

  const auto drop_contiguous = rule(pattern<ops::Contiguous>(capture("a")), [](const Match& m) { return m["a"]; });
  CHECK(after(drop_contiguous, [](auto x, auto) { return sin(x.t().contiguous()).view({9}); }) == "unchanged");
  CHECK(after(drop_contiguous, [](auto x, auto) { return sin(x.t().contiguous()); }) == "x y t sin output");
}

TEST_CASE("a replacement keeps its place's module and region, and no match crosses a region's edge") {
  const auto program = [](auto& t, auto x, auto y) {
    const Proxy outside = x * y;
    return t.region(RegionKind::Checkpoint, [&] { return t.module("m", [&] { return ((outside + x) * y) + x; }); });
  };
  Graph graph = trace(program, meta({2}), meta({2}));
  CHECK(fuse_multiply_add()(graph));
  CHECK(names_in(graph) == "input input_1 mul add addcmul output");
  CHECK(named(graph, "addcmul").module() == "m");
  CHECK(named(graph, "addcmul").region() == named(graph, "add").region());
}

TEST_CASE("a replacement that throws leaves the graph as it was") {
  Graph graph = trace([](auto x) { return x * 1; }, meta({2, 3}));
  const auto broken =
      rule(pattern<ops::Mul>(capture("a"), 1), [](const Match& m) { return matmul(sin(m["a"]), m["a"]); });
  CHECK_THROWS_AS(broken(graph), ShapeError);
  CHECK(names_in(graph) == "input mul output");
}

TEST_CASE("passes compose, repeat, and say when they loop or break the graph") {
  const auto cancel = rule(pattern<ops::Neg>(pattern<ops::Neg>(capture("a"))), [](const Match& m) { return m["a"]; });
  const auto program = [](auto x, auto) { return sin(-(-x * 1)); };
  CHECK(after(pipeline(cancel, drop_times_one()), program) == "x y neg neg_1 sin output");
  CHECK(after(fixed_point(pipeline(cancel, drop_times_one())), program) == "x y sin output");

  const auto biased = [](auto x, auto y) { return linear(x, y, y.sum(0)); };
  CHECK_THROWS_WITH(after(fixed_point(pipeline(split_bias, fuse_bias)), biased), says("go round in a loop"));
  const auto grow = rule(pattern<ops::Sin>(capture("a")), [](const Match& m) { return sin(-m["a"]); });
  CHECK_THROWS_WITH(after(fixed_point(grow, 5), program), says("after 5 rounds"));

  const auto read_ahead = [](Graph<>& graph) {
    graph.set_operand({named(graph, "neg").id(), 0}, named(graph, "sin").value());
    return true;
  };
  CHECK_THROWS_WITH(after(pipeline(cancel, read_ahead).verified(), program),
                    says("after pass 2 of 2: node neg reads sin"));
}

}  // namespace
}  // namespace metafx
