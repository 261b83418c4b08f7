#include <filesystem>
#include <fstream>
#include <limits>
#include <metafx/io.hpp>
#include <metafx/support/output_file.hpp>
#include <random>
#include <sstream>
#include <string>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

namespace fs = std::filesystem;

std::string json_text(const AnyGraph& graph) {
  std::ostringstream json;
  write_json(graph, json);
  return json.str();
}

// It has an attribute and an operand of every kind.
Graph<> varied_graph() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Graph graph = testing::perceptron();
  const Value x = testing::named(graph, "relu").value();
  graph.call_function(ops::Clamp{}, {x, -infinity, std::nullopt},
                      {.module = "a \"b\"\n", .mode = {.grad_enabled = false}});
  graph.call_function(ops::Add{{}, -0.0}, {x, std::numeric_limits<Int>::min()});
  graph.call_function(ops::Mul{}, {x, true});
  graph.call_function(ops::Gelu{{}, "tanh"}, {graph.call_function(ops::Cat{}, {x, x})});
  graph.call_method(ops::To{{}, DType::BFloat16, Device::CUDA, true, MemoryFormat::Contiguous}, {x});
  const Opaque custom{
      "mylib::op", "x", {{"inputs", OperandRange{0, 1, true}}, {"scales", std::vector<Scalar>{0.1, 1e300}}}};
  const NodeId last = graph.add(CallFunction{}, custom, {x}, std::vector{meta({2}), MetaTensor{}},
                                {.mode = {.autocast = DType::Float16}});
  enclose(graph, last, last, RegionKind::Offload);
  enclose(graph, x.node, last);
  return graph;
}

struct Folder {
  fs::path path = fs::temp_directory_path() / detail::concat("metafx é ", std::random_device()());

  Folder() { fs::create_directory(path); }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
};

TEST_CASE("a graph is the same after saving and loading") {
  const Folder folder;
  const Graph graph = varied_graph();
  save_graph(graph, folder.path / "graph.json");
  const Graph loaded = load_graph(folder.path / "graph.json");
  CHECK(fingerprint(loaded) == fingerprint(graph));
  CHECK(testing::names_in(loaded) == testing::names_in(graph));
  for (const AnyNode node : graph.all_nodes()) {
    const AnyNode twin = testing::named(loaded, node.name());
    CHECK(twin.op() == node.op());
    CHECK(twin.op().overloads() == node.op().overloads());
    CHECK(twin.module() == node.module());
    CHECK(detail::join(twin.outputs()) == detail::join(node.outputs()));
  }
  CHECK(Liveness(loaded).peak_bytes() == Liveness(graph).peak_bytes());
  CHECK(json_text(parse_graph(json_text(loaded))) == json_text(loaded));
}

TEST_CASE("a graph without shapes gets them after loading, and an unknown op stays opaque") {
  const std::string json = json_text(trace([](auto x) { return sin(x).sum(0); }));
  Graph loaded = parse_graph(json);
  propagate_shapes(loaded, {meta({3, 2})});
  CHECK(loaded.metadata(loaded.results()[0]).sizes == Dims{2});
  CHECK(fingerprint(parse_graph(json_text(parse_graph<OpSet<ops::Sin>>(json)))) == fingerprint(loaded));
}

TEST_CASE("the files of version 1 load, and are analysed without LibTorch") {
  // Two Linear layers, of 8 x 32 and of 32 x 32 that runs twice, on a batch of 6.
  const Step step = load_step(METAFX_SOURCE_DIR "/tests/fixtures/step_v1.json");
  const Profile profile = summarize(step);
  CHECK(profile.parameters == (9 * 32) + (2 * 32) + (33 * 32));
  CHECK(profile.flops.forward == 2 * 6 * 32 * (8 + 32 + 32));
  CHECK(profile.recompute_flops == 2 * 6 * 32 * ((2 * 8) + (3 * 32)));
  CHECK(detail::meta_info(step)[testing::named(step.forward, "first")].bwd_flop == 2 * 6 * 8 * 32);
  CHECK(detail::region_names(step.forward).size() == 4);
  CHECK(testing::named(step.forward, "norm").body()->calls.size() == 2);

  const Graph graph = load_graph(METAFX_SOURCE_DIR "/tests/fixtures/graph_v1.json");
  CHECK(fingerprint(graph) == fingerprint(varied_graph()));
}

TEST_CASE("a save that fails leaves the old file, and nothing else") {
  const Folder folder;
  const fs::path file = folder.path / "graph.json";
  save_graph(testing::perceptron(), file);
  const auto half = [](std::ostream& out) {
    out << "{";
    throw Error("interrupted");
  };
  CHECK_THROWS_WITH(detail::OutputTarget(file).write(half), "interrupted");
  CHECK_THROWS_WITH(save_graph(Graph(), file), says("no output"));
  CHECK_THROWS_WITH(save_graph(testing::perceptron(), folder.path / "none" / "graph.json"), says("No such file"));
  CHECK_THROWS_WITH(save_graph(testing::perceptron(), folder.path), says("it is not a file"));
  CHECK(load_graph(file).size() == 7);
  CHECK(std::distance(fs::directory_iterator(folder.path), {}) == 1);
}

TEST_CASE("a wrong file is refused with the cause") {
  const std::string good = json_text(varied_graph());
  const auto with = [&](const std::string& from, const std::string& to) {
    REQUIRE(good.find(from) != std::string::npos);
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  CHECK_THROWS_WITH(parse_graph(good.substr(0, 500)), says("not valid JSON"));
  CHECK_THROWS_WITH(parse_graph("[]"), says("not a saved graph"));
  CHECK_THROWS_WITH(parse_step(good), says("a metafx-graph file, not a metafx-step file"));
  CHECK_THROWS_WITH(parse_graph(with(R"("version": 1)", R"("version": 2)")), says("update metafx"));
  CHECK_THROWS_WITH(parse_graph(with(R"("node": "x")", R"("node": "fc2")")), says("read before it is defined"));
  CHECK_THROWS_WITH(parse_graph(with(R"("name": "relu")", R"("name": "x")")), says("two nodes are called"));
  CHECK_THROWS_WITH(parse_graph(with(R"("parent": 1)", R"("parent": 0)")), says("inside itself"));
  CHECK_THROWS_WITH(parse_graph(with(R"("storage_bytes": 512)", R"("storage_bytes": 5)")),
                    says("larger than its storage"));
  CHECK_THROWS_WITH(load_graph("missing.json"), says("missing.json: No such file"));
}

TEST_CASE("a file with any one digit changed is loaded or refused") {
  const std::string good = json_text(varied_graph());
  int refused = 0;
  for (std::size_t at = 0; at < good.size(); ++at) {
    if (!detail::is_digit(good[at])) continue;
    try {
      const Graph graph = parse_graph(std::string(good).replace(at, 1, "97"));
      static_cast<void>(node_costs(graph));
      static_cast<void>(Liveness(graph));
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 50);
}

TEST_CASE("a saved step keeps its device's own constants, TF32 and the allocator's settings") {
  Graph<> graph;
  graph.output({graph.placeholder("x", meta({4}))});
  StepOptions options{.device = H100{}, .tf32 = true, .allocator = {.expandable_segments = true}};
  const auto reloaded = [&] {
    std::ostringstream file;
    write_json(Step<>{graph, graph, options}, file);
    return parse_step(file.str()).options;
  };
  CHECK(reloaded() == options);
  options.device.kernels.stream_share = 0.123;
  options.device.processors = 7;
  CHECK(reloaded() == options);
}

}  // namespace
}  // namespace metafx
