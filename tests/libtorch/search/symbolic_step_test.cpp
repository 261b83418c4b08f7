#include <torch/torch.h>

#include <algorithm>
#include <functional>
#include <metafx/libtorch.hpp>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "checks.hpp"
#include "models/llama.hpp"
#include "models/resnet.hpp"

namespace metafx {
namespace {

std::string json_of_joint(const AnyGraph& joint) {
  std::ostringstream out;
  write_json(joint, out);
  return std::move(out).str();
}

// Returns the captures that it has needed for so many random sizes.
std::size_t check_against_captures(const std::function<Graph<>(const Dims&)>& graph_for,
                                   const std::vector<SizeRange>& ranges, const StepOptions& options, int count,
                                   Int last_multiple = 1) {
  std::mt19937_64 engine(21);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  SymbolicStep symbolic = symbolic_step(graph_for, ranges, options);
  for (int round = 0; round < count; ++round) {
    Dims sizes;
    for (const auto [least, most] : ranges)
      sizes.push_back(least + static_cast<Int>(engine() % detail::to_index(most - least + 1)));
    sizes.back() = detail::rounded_up(sizes.back(), last_multiple);
    CAPTURE(sizes);
    const Step captured = capture_step(graph_for(sizes), options);
    const Profile profile = summarize(captured);
    CHECK(symbolic.figures_at(sizes) ==
          StepFigures{profile.flops, profile.memory.saved_bytes, profile.memory.peak_bytes});
    CHECK((json_of_joint(*symbolic.step_at(sizes).joint) == json_of_joint(captured.joint)));
  }
  return symbolic.captures();
}

TEST_CASE("a transformer's step at other sizes is that of a new capture") {
  const auto llama = without_data<models::Llama>(
      models::LlamaConfig{.vocabulary = 96, .width = 64, .hidden = 80, .layers = 2, .heads = 4, .key_value_heads = 4});
  const auto graph_for = [&](const Dims& sizes) { return Tracer().trace(llama, meta_arg("ids", sizes, DType::Int64)); };
  CHECK(check_against_captures(graph_for, {{2, 64}, {8, 2048}}, {.optimizer = Optimizer::AdamW}, 20) <= 7);
  CHECK(check_against_captures(graph_for, {{1, 8}, {8, 2048}}, {.device = H100{}, .autocast = DType::BFloat16}, 30) <=
        14);
  CHECK(check_against_captures(graph_for, {{2, 64}, {8, 2048}},
                               {.device = A100{}, .parallel = {.tp = 2, .checkpoint_blocks = true}}, 20) <= 7);
}

TEST_CASE("a convolutional network's sizes follow its rules, which round") {
  const auto resnet = without_data<models::ResNet>();
  const auto graph_for = [&](const Dims& sizes) {
    return Tracer().trace(resnet, meta_arg("x", {sizes[0], 3, sizes[1], sizes[1]}));
  };
  CHECK(check_against_captures(graph_for, {{2, 256}, {224, 224}}, {.loss = Loss::Sum}, 10) <= 5);
  CHECK(check_against_captures(graph_for, {{2, 256}, {40, 400}}, {.loss = Loss::Sum}, 10) <= 7);
}

// A GPU pads the rows of attention's mask to a multiple of 8.
TEST_CASE("a guard fails where the alignment of a size changes the kernels") {
  const auto graph_for = [](const Dims& sizes) {
    Graph graph;
    const Value heads = graph.placeholder("x", meta({sizes[0], 2, sizes[1], 16}).with_grad());
    const Value mask = graph.placeholder("mask", meta({sizes[0], 1, sizes[1], sizes[1]}));
    graph.output({graph.call_function(ops::ScaledDotProductAttention{}, {heads, heads, heads, mask})});
    return graph;
  };
  const StepOptions options{.device = A100{}, .loss = Loss::Sum};
  CHECK(check_against_captures(graph_for, {{2, 16}, {16, 4096}}, options, 40, 128) < 20);
  CHECK(check_against_captures(graph_for, {{1, 16}, {1, 200}}, options, 60) > 20);
}

Graph<> rows_through(Int rows, bool has_more_calls, Int kept_rows) {
  return trace([=](auto& t) {
    auto x = linear(t.input("x", {rows, 8}), t.parameter("weight", {8, 8}));
    return narrow(has_more_calls ? sigmoid(x) : x, 0, 0, kept_rows);
  });
}

TEST_CASE("a model's own limits and remainders are found") {
  check_against_captures([](const Dims& at) { return rows_through(at[0], at[0] > 300, at[0]); }, {{1, 1000}}, {}, 60);
  check_against_captures([](const Dims& at) { return rows_through(at[0], at[0] % 4 == 0, at[0]); }, {{1, 1000}}, {},
                         60);
  check_against_captures([](const Dims& at) { return rows_through(at[0], true, std::min<Int>(at[0], 700)); },
                         {{1, 1000}}, {}, 60);
}

TEST_CASE("the whole step notices a single size that the model treats differently") {
  const auto graph_for = [](const Dims& at) { return rows_through(at[0], at[0] == 77, at[0] == 78 ? 5 : at[0]); };
  SymbolicStep symbolic = symbolic_step(graph_for, {{2, 1000}});
  for (const Int rows : {500, 77, 78, 79})
    CHECK(json_of_joint(*symbolic.step_at({rows}).joint) == json_of_joint(capture_step(graph_for({rows})).joint));
  CHECK(symbolic.captures() == 5 + 2);
  CHECK_THROWS_AS(symbolic.figures_at({2, 3}), Error);
}

}  // namespace
}  // namespace metafx
