// The programs of fixtures/export_versions.py, as each version of PyTorch wrote them.

#include <catch2/generators/catch_generators.hpp>
#include <metafx/libtorch/module/plan.hpp>
#include <metafx/libtorch/pt2/load_module.hpp>
#include <metafx/libtorch/pt2/load_program.hpp>
#include <string>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

std::string exported_by(const std::string& version, const std::string& name) {
  return METAFX_SOURCE_DIR "/tests/fixtures/versions/" + version + '/' + name + ".pt2";
}

auto any_version() { return Catch::Generators::values<std::string>({"2.9", "2.13", "2.16"}); }

TEST_CASE("a program costs the same however it was exported") {
  const std::string version = GENERATE(any_version());
  const std::string name = GENERATE("attention", "attention_strict", "attention_decomposed", "attention_meta");
  INFO(version << ' ' << name);
  const Profile result = profile(load_program(exported_by(version, name)), {.inputs = {{"inputs_text", {2, 50, 8}}}});
  const Int projections = (2 * 2 * 50 * 8 * 32) + (2 * 2 * 100 * 8 * 16);
  const Int attention = Int{2} * 2 * (2 * 4 * 50) * 100 * 8;
  CHECK(result.flops == ForwardBackward{projections + attention, projections + (2 * attention)});
  CHECK(result.inputs[1].tensor.sizes == Dims{2, 100, 8});
  CHECK(result.outputs[0].sizes == Dims{2, 4, 50, 8});
  CHECK(result.uncounted_ops.empty());
}

TEST_CASE("a program from a GPU may call its kernels") {
  const Profile result = profile(load_program(exported_by("2.16", "fused_cuda")), {}, {.device = A100{}});
  const Int products = Int{2} * 2 * (2 * 4 * 6) * 12 * 8;
  CHECK(result.flops == ForwardBackward{products, 2 * products});
}

TEST_CASE("torch.cond takes the costlier branch, unless sizes decide") {
  const std::string file = exported_by(GENERATE(any_version()), "branches");
  const Profile few = profile(load_program(file), {.batch = 3});
  CHECK(few.flops.forward == 2 * (2 * 3 * 4 * 4));
  CHECK(few.parameters == 2 * 4 * 4);
  CHECK(few.upper_bound);
  REQUIRE(few.assumptions.size() == 1);
  CHECK_THAT(few.assumptions[0], says("torch.cond") && says("The rows show its false branch"));
  CHECK(profile(load_program(file), {.batch = 5}).flops.forward == 3 * (2 * 5 * 4 * 4));
  CHECK_THROWS_WITH(load_module(file), says("torch.cond") && says("not run"));
}

TEST_CASE("a number from data has the bound that the model states") {
  const Profile result = profile(load_program(exported_by(GENERATE(any_version()), "prefix")));
  CHECK(result.flops.forward == 2 * 6 * 4 * 3);
  CHECK(result.outputs[1].sizes == Dims{12});
  CHECK(result.upper_bound);
}

TEST_CASE("a custom op has the results that its file records, and passes gradients on") {
  const Graph graph = import_graph(load_program(exported_by(GENERATE(any_version()), "custom")), {.batch = 7});
  const Profile result = profile(graph);
  const Int first = Int{2} * 7 * 4 * 5;
  const Int second = Int{2} * 7 * 10 * 3;
  CHECK(result.flops == ForwardBackward{first + second, first + (2 * second)});
  CHECK(result.memory.saved_bytes == Int{7} * (5 + 10) * 4);
  CHECK(result.ops_without_rule == std::vector<std::string>{"example::widen"});
  CHECK(result.uncounted_ops == std::vector<std::string>{"example::widen", "example::widen_backward"});
  CHECK(make_plan(graph, result.memory.peak_bytes).assumptions == result.assumptions);

  Graph checkpointed = graph;
  enclose(checkpointed, testing::named(graph, "linear").id(), testing::named(graph, "linear_1").id());
  CHECK(profile(checkpointed).recompute_flops == first + second);
}

}  // namespace
}  // namespace metafx
