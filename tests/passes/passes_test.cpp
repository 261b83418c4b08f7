#include <algorithm>
#include <metafx/passes/bias.hpp>
#include <metafx/passes/cleanup.hpp>
#include <metafx/passes/split.hpp>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

using testing::named;
using testing::names_in;

std::string names_after(const auto& pass, const auto& program, const auto&... args) {
  Graph graph = trace(program, args...);
  pass(graph);
  verify(graph);
  return names_in(graph);
}

TEST_CASE("dead code goes, and what has an effect stays") {
  const auto program = [](auto& t, auto x) {
    cos(linear(x, t.parameter("weight", {2, 2})));
    dropout(x, 0.5, true);
    x.t().call(ops::InPlace<ops::Relu>{});
    return x;
  };
  CHECK(names_after(eliminate_dead_code, program, meta_arg("x", {2, 2})) == "x dropout t relu_ output");
}

TEST_CASE("a repeated call is computed once, unless a write or chance could tell") {
  const auto cse = [](const auto& program) {
    return names_after(eliminate_common_subexpressions, program, meta_arg("x", {4}));
  };
  const auto sum_of = [](const auto& make) {
    const Proxy first = make();
    return first + make();
  };
  CHECK(cse([&](auto x) { return sum_of([&] { return cos(x.chunk(2)[1]); }); }) == "x chunk cos add output");
  CHECK(cse([&](auto x) { return sum_of([&] { return dropout(x, 0.5, true); }); }) == "x dropout dropout_1 add output");
  CHECK(cse([&](auto x) { return sum_of([&] { return cos(x).call(ops::InPlace<ops::Exp>{}); }); }) ==
        "x cos exp_ cos_1 exp__1 add output");
  CHECK(cse([](auto x) { return std::tuple{cos(x), x.call(ops::InPlace<ops::Exp>{}), sin(cos(x))}; }) ==
        "x cos exp_ cos_1 sin output");
  CHECK(cse([](auto x) { return std::tuple{x * 1, x * 1.0, x * 1}; }) == "x mul mul_1 mul_2 output");
}

TEST_CASE("the bias split scales as addmm and addbmm do") {
  const auto split = [](const auto& op, const MetaTensor& factor) {
    return names_after(
        split_bias, [&](auto c, auto a) { return call(op, c, a, a); }, meta_arg("c", {3}), meta_arg("a", factor));
  };
  CHECK(split(ops::Addmm{}, meta({3, 3})) == "c a t linear add output");
  CHECK(split(ops::Addmm{{}, 2, 3}, meta({3, 3})) == "c a t linear mul mul_1 add output");
  CHECK(split(ops::Addmm{{}, 0, 1}, meta({3, 3})) == "c a t linear output");
  CHECK(split(ops::Addbmm{{}, 1, 0.5}, meta({2, 3, 3})) == "c a bmm sum mul add output");
}

TEST_CASE("fusing the bias undoes the split, which also works without shapes") {
  const auto program = [](auto x, auto weight, auto bias) { return conv2d(x, weight, bias, {2}); };
  CHECK(names_after(split_bias, program) == "input input_1 input_2 conv2d view add output");

  Graph graph = trace(program, meta({4, 3, 8, 8}), meta({6, 3, 2, 2}), meta({6}));
  const auto before = fingerprint(graph);
  CHECK(split_bias(graph));
  CHECK(named(graph, "view").output().sizes == Dims{6, 1, 1});
  CHECK(fuse_bias(graph));
  CHECK(fingerprint(graph) == before);

  // Four numbers along the width are no bias, although there are four channels.
  Graph by_width =
      trace([](auto x, auto w, auto b) { return conv2d(x, w) + b; }, meta({1, 3, 4, 4}), meta({4, 3, 1, 1}), meta({4}));
  CHECK_FALSE(fuse_bias(by_width));
}

// Linear layers through the given widths, on a batch of 1.
Graph<> chain(const std::vector<Int>& widths) {
  return trace([&](auto& t) {
    Proxy x = t.input("x", {1, widths[0]});
    for (unsigned i = 1; i < widths.size(); ++i) {
      x = t.module("fc", i, [&] { return linear(x, t.parameter("weight", {widths[i], widths[i - 1]})); });
    }
    return x;
  });
}

TEST_CASE("balanced stages are as even as an exhaustive search makes them") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  for (int round = 0; round < 20; ++round) {
    std::vector<Int> widths(8);
    std::ranges::generate(widths, [&] { return 1 + static_cast<Int>(random() % 30); });
    const auto flops_of = [&](std::size_t first, std::size_t end) {
      Int sum = 0;
      for (std::size_t i = first; i < end; ++i) sum += 2 * widths[i] * widths[i + 1];
      return sum;
    };
    Int best = flops_of(0, 7);
    for (std::size_t a = 1; a < 6; ++a) {
      for (std::size_t b = a + 1; b < 7; ++b)
        best = std::min(best, std::max({flops_of(0, a), flops_of(a, b), flops_of(b, 7)}));
    }
    Count heaviest;
    for (const auto& stage : split_module(chain(widths), 3)) {
      CHECK(total_cost(stage.graph).flops > 0);
      heaviest = std::max(heaviest, total_cost(stage.graph).flops);
    }
    CHECK(heaviest == best);
  }
}

TEST_CASE("stages can be balanced by memory, and are cut outside regions") {
  Graph graph = chain({100, 100, 2, 2, 2});
  const auto by_memory = split_module(graph, 2, Balance::Memory);
  CHECK(parameter_count(by_memory[0].graph) == 100 * 100);
  CHECK(by_memory[0].cut_bytes == 400);
  CHECK_FALSE(by_memory[1].cut_bytes);

  enclose(graph, named(graph, "linear").id(), named(graph, "linear_1").id());
  CHECK(split_module(graph, 2)[0].cut_bytes == 8);
  CHECK_THROWS_WITH(split_module(graph, 4), says("3 calls and regions cannot be cut into 4"));
}

TEST_CASE("a partition passes values through the stages between, and may not break the order") {
  const auto program = [](auto x) {
    const Proxy early = sin(x);
    return exp(cos(x).sum()) + early;
  };
  const Graph graph = trace(program, meta_arg("x", {10}));
  const auto stages =
      split_module(graph, [](const Node<>& node) { return node.is<ops::Add>() ? 9 : Int{node.is<ops::Exp>()}; });
  REQUIRE(stages.size() == 3);
  CHECK(names_in(stages[1].graph) == "sin sum exp output");
  CHECK(stages[1].cut_bytes == 44);
  CHECK_THROWS_WITH(split_module(graph, [](const Node<>& node) { return node.is<ops::Cos>(); }),
                    says("sum reads cos, which is in a later"));

  const Graph writing = trace([](auto x) { return std::tuple{sin(x), x.call(ops::InPlace<ops::Exp>{})}; });
  CHECK_THROWS_WITH(split_module(writing, [](const Node<>& node) { return node.is<ops::Sin>(); }),
                    says("change the order"));
}

TEST_CASE("a check of data is no dead code") {
  Graph graph;
  const Value info = graph.placeholder("info", meta({}, DType::Int32));
  graph.call_function(ops::LinalgCheckErrors{}, {info});
  graph.output({info});
  CHECK_FALSE(eliminate_dead_code(graph));
  CHECK(graph.size() == 3);
}

}  // namespace
}  // namespace metafx
