#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <metafx/io/pt2/records.hpp>
#include <metafx/libtorch.hpp>
#include <metafx/libtorch/pt2/archive.hpp>
#include <string>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

// The files come from fixtures/export.py.

namespace pt2 = detail::pt2;

std::string fixture(const std::string& name) { return METAFX_SOURCE_DIR "/tests/fixtures/" + name; }

ExportedProgram program(const std::string& name) { return load_program(fixture(name + ".pt2")); }

Dims hinted(pt2::Json sizes) {
  Dims dims;
  for (const pt2::Json size : pt2::items(sizes)) {
    const auto [kind, value] = pt2::alternative(size);
    const auto hint = kind == "as_int" ? std::optional(size) : pt2::optional_member(value, "hint");
    dims.push_back(hint ? pt2::integer(pt2::alternative(*hint).value) : -1);  // a size that depends on data has none
  }
  return dims;
}

TEST_CASE("every result has the sizes and dtype that the file records") {
  const std::string name = GENERATE("cnn", "cnn_decomposed", "decoder", "decoder_weightless", "pairs", "mixed");
  simdjson::dom::parser parser;
  const pt2::Json root = parser.parse(detail::ZipArchive(fixture(name + ".pt2")).read("models/model.json")).value();
  const pt2::Json recorded = root["graph_module"]["graph"]["tensor_values"].value();

  const Graph graph = import_graph(program(name));
  int compared = 0;
  for (const auto& node : graph.nodes()) {
    const auto meta = pt2::optional_member(recorded, node.name());
    if (!meta || node.outputs().size() != 1) continue;
    INFO(name << ": " << node.name());
    CHECK(node.output().dtype == pt2::dtype(pt2::member(*meta, "dtype")));
    const Dims sizes = hinted(pt2::member(*meta, "sizes"));
    if (!sizes.contains(-1)) CHECK(node.output().sizes == sizes);
    ++compared;
  }
  CHECK(compared >= 2);
}

TEST_CASE("outputs and saved bytes are those of a real step in PyTorch") {
  simdjson::dom::parser parser;
  for (const auto [name, expected] : pt2::members(parser.load(fixture("expected.json")).value())) {
    if (name == "scripted" || name == "traced" || name.starts_with("train_")) continue;  // other tests read these
    INFO(name);
    const Profile result = profile(program(std::string(name)));
    CHECK(result.memory.saved_bytes == pt2::integer(pt2::member(expected, "saved_bytes")));
    std::vector<Dims> outputs;
    for (const pt2::Json sizes : pt2::items(pt2::member(expected, "outputs"))) {
      Dims& dims = outputs.emplace_back();
      for (const pt2::Json size : pt2::items(sizes)) dims.push_back(pt2::integer(size));
    }
    CHECK(std::ranges::equal(result.outputs, outputs, {}, &MetaTensor::sizes));
    CHECK(result.uncounted_ops.empty());
  }
}

TEST_CASE("a CNN costs what arithmetic says, at any batch") {
  const Int batch = GENERATE(1, 2, 64);
  const Profile result = profile(program("cnn"), {.batch = batch});
  const Int stem = 2 * batch * 8 * 16 * 16 * 27;
  const Int rest = (2 * batch * 8 * 3 * 3 * 9) + (2 * batch * 8 * 5);
  CHECK(result.flops == ForwardBackward{stem + rest, stem + (2 * rest)});
  CHECK(result.parameters == 224 + 16 + 80 + 45);
  REQUIRE(result.unread_parameters.size() == 1);
  CHECK(result.unread_parameters[0].name == "unused.weight");
  const auto first = std::ranges::find(result.modules, "stem.0", &ModuleProfile::path);
  REQUIRE(first != result.modules.end());
  CHECK(first->type == "Conv2d");
  CHECK(first->flops.forward == stem);
}

TEST_CASE("a decomposed program costs the same") {
  CHECK(profile(program("cnn_decomposed")).flops == profile(program("cnn")).flops);
}

TEST_CASE("a file answers the same with and without weights, at any length") {
  const InputSizes sizes{.inputs = {{"ids", {3, 100}}}};
  const Profile with = profile(program("decoder"), sizes);
  const Profile without = profile(program("decoder_weightless"), sizes);
  CHECK(with.parameters == (50 * 16) + (2 * 17 * 48) + (17 * 16));
  CHECK(with.unread_parameters.empty());
  CHECK(with.flops.forward == (Int{2} * 300 * 16 * ((2 * 48) + 16 + 50)) + (Int{2} * 4 * 3 * 100 * 100 * 16));
  // The times are added up in another order.
  CHECK(std::abs(with.seconds - without.seconds) < 1e-12 * with.seconds);
  Totals others = without;
  others.seconds = with.seconds;
  CHECK(static_cast<const Totals&>(with) == others);
  CHECK(with.memory.peak_bytes == without.memory.peak_bytes);
}

TEST_CASE("blocks keep their mode") {
  const Graph decoder = import_graph(program("decoder"));
  CHECK_FALSE(testing::named(decoder, "cos").mode().grad_enabled);
  CHECK(testing::named(decoder, "embedding").mode().grad_enabled);

  const Profile mixed = profile(program("mixed"));
  CHECK(mixed.outputs[0].dtype == DType::BFloat16);
  CHECK(mixed.upper_bound);
}

TEST_CASE("derived sizes follow the size that they come from") {
  const ExportedProgram pairs = program("pairs");
  CHECK(profile(pairs, {.inputs = {{"left", {7, 4}}}}).inputs[1].tensor.sizes == Dims{14, 3});
  CHECK(profile(pairs, {.inputs = {{"right", {20, 3}}}}).flops.forward == 2 * 10 * 4 * 6);
  CHECK_THROWS_WITH(profile(pairs, {.inputs = {{"right", {21, 3}}}}), says("cannot be 21"));
  CHECK_THROWS_WITH(profile(pairs, {.inputs = {{"right", {82, 3}}}}), says("exported for 6 to 80"));
  CHECK_THROWS_WITH(profile(pairs, {.batch = 8}), says("ties it to other sizes, which make it 16"));
}

}  // namespace
}  // namespace metafx
