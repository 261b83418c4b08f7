#include <metafx/passes/bias.hpp>
#include <metafx/rewrite/pipeline.hpp>
#include <metafx/rewrite/rule.hpp>
#include <metafx/trace/op_functions.hpp>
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

auto fuse_multiply_add(const RewriteOptions& options = {}) {
  return rule(
      pattern<ops::Add>(pattern<ops::Mul>(capture("a"), capture("b")), capture("c")),
      [](const Match& m) { return call(ops::Addcmul{}, m["c"], m["a"], m["b"]); }, options);
}

auto drop_times_one() {
  return rule(pattern<ops::Mul>(capture("a"), 1), [](const Match& m) { return m["a"]; });
}

TEST_CASE("a pattern matches op types, both ways round where that is the same") {
  CHECK(after(fuse_multiply_add(), [](auto x, auto y) { return (x * y) + x; }) == "x y addcmul output");
  CHECK(after(fuse_multiply_add(), [](auto x, auto y) { return x + (x * y); }) == "x y addcmul output");
  CHECK(after(fuse_multiply_add(), [](auto x, auto y) { return (x * y) - x; }) == "unchanged");
}

TEST_CASE("a fusion does not do again the work of a call that something else reads") {
  const auto shared = [](auto x, auto y) {
    const Proxy product = x * y;
    return std::tuple{product + x, product};
  };
  std::string reason;
  const auto note = [&](const std::string& given) { reason = given; };
  CHECK(after(fuse_multiply_add({.on_decline = note}), shared) == "unchanged");
  CHECK(reason == "add: mul is also needed by output, so its work would be done twice");
  CHECK(after(fuse_multiply_add({.may_duplicate = true}), shared) == "x y mul addcmul output");

  const auto reuse = rule(pattern<ops::Add>(pattern<ops::Mul>(capture(), capture()).as("product"), capture("c")),
                          [](const Match& m) { return m["product"] - (-m["c"]); });
  CHECK(after(reuse, shared) == "x y mul neg sub output");
}

TEST_CASE("an in-place call is replaced if it overwrites a temporary, and a declined edit says why") {
  const auto replace_relu = [](const auto& program, const auto& replacement) {
    Graph graph = trace(program, meta_arg("x", {3, 3}));
    Rewriter rewriter(graph);
    const AnyNode node = named(graph, "relu_");
    const EditResult result =
        rewriter.replace(node, [&](ProxyTracer& t) { return replacement(t.proxy(node.operands()[0])); });
    CHECK(rewriter.finish() == static_cast<bool>(result));
    return result ? names_in(graph) : result.reason;
  };
  const auto to_gelu = [](Proxy x) { return gelu(x); };
  const auto temporary = [](auto x) { return call(in_place_relu, add_(sin(x), x)); };
  CHECK(replace_relu(temporary, to_gelu) == "x sin add_ gelu output");
  CHECK(replace_relu(temporary, [](Proxy x) { return x.sum(); }) ==
        "relu_: the replacement is float32[], not float32[3, 3]");
  CHECK(replace_relu(temporary, [](Proxy x) { return dropout(x, 0.5, true); }) ==
        "relu_: the replacement's dropout draws random numbers");

  const std::string is_seen = "relu_: it writes to a tensor that others may see";
  CHECK(replace_relu([](auto x) { return call(in_place_relu, x); }, to_gelu) == is_seen);
  CHECK(replace_relu([](auto x) { return call(in_place_relu, x.t()); }, to_gelu) == is_seen);
  const auto viewed = [](auto x) {
    const Proxy y = sin(x);
    const Proxy view = y.t();
    return call(in_place_relu, y) + view;
  };
  CHECK(replace_relu(viewed, to_gelu) == is_seen);
}

struct Fused : ops::Mul {
  static constexpr auto name = "mylib::fused";
};

TEST_CASE("a rule cannot put an op into a graph whose set lacks it") {
  const auto fuse =
      rule(pattern<ops::Mul>(capture("a"), capture("b")), [](const Match& m) { return call(Fused{}, m["a"], m["b"]); });
  const auto product = [](auto x, auto y) { return x * y; };
  Graph graph = trace(product);
  CHECK_THROWS_WITH(fuse(graph), says("calls mylib::fused, and the graph's op set lacks that op"));
  CHECK(names_in(graph) == "input input_1 mul output");
  auto wider = trace<DefaultOps::With<Fused>>(product);
  CHECK(fuse(wider));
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
