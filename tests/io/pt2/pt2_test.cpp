#include <map>
#include <metafx/analysis/parameters.hpp>
#include <metafx/io/pt2/bounds.hpp>
#include <metafx/io/pt2/exported_program.hpp>
#include <metafx/symbolic/size_expression.hpp>
#include <optional>
#include <string>

#include "checks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

// These need no LibTorch: the programs are written out here. Real files are read in libtorch/pt2_test.cpp.

struct Records {
  std::map<std::string, std::string> files;

  [[nodiscard]] std::optional<Int> size_of(const std::string& record) const {
    return files.contains(record) ? std::optional(std::ssize(files.at(record))) : std::nullopt;
  }
  [[nodiscard]] std::string read(const std::string& record) const {
    if (!record.ends_with(".json")) FAIL("weights were read");
    return files.at(record);
  }
};

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

// `linear(x, weight).view(x.size(0) * 3)`, for x of sizes [batch, 4] with a batch of 2 to 64.
std::string program_json() {
  return R"json({"schema_version": {"major": 8}, "range_constraints": {"s0": {"min_val": 2, "max_val": 64}},
  "graph_module": {
    "signature": {
      "input_specs": [{"parameter": {"arg": {"name": "w"}, "parameter_name": "layers.0.weight"}},
                      {"user_input": {"arg": {"as_tensor": {"name": "x"}}}}],
      "output_specs": [{"user_output": {}}]},
    "graph": {
      "tensor_values": {
        "w": {"dtype": 7, "sizes": [{"as_int": 3}, {"as_int": 4}], "strides": [{"as_int": 4}, {"as_int": 1}],
              "storage_offset": {"as_int": 0}, "requires_grad": true, "layout": 7, "device": {"type": "cpu"}},
        "x": {"dtype": 7, "strides": [{"as_int": 4}, {"as_int": 1}],
              "sizes": [{"as_expr": {"expr_str": "Symbol('s0', integer=True)", "hint": {"as_int": 5}}}, {"as_int": 4}],
              "storage_offset": {"as_int": 0}, "requires_grad": false, "layout": 7, "device": {"type": "cpu"}}},
      "nodes": [
        {"target": "torch.ops.aten.linear.default", "outputs": [{"as_tensor": {"name": "y"}}],
         "metadata": {"nn_module_stack": "L,,m.Net;Lx,layers.slice(None, 1, None)._modules.0,torch.nn.Linear"},
         "inputs": [{"name": "input", "arg": {"as_tensor": {"name": "x"}}},
                    {"name": "weight", "arg": {"as_tensor": {"name": "w"}}}]},
        {"target": "torch.ops.aten.sym_size.int", "outputs": [{"as_sym_int": {"as_name": "n"}}],
         "inputs": [{"name": "self", "arg": {"as_tensor": {"name": "y"}}}, {"name": "dim", "arg": {"as_int": 0}}]},
        {"target": "_operator.mul", "outputs": [{"as_sym_int": {"as_name": "m"}}],
         "inputs": [{"name": "a", "arg": {"as_sym_int": {"as_name": "n"}}}, {"name": "b", "arg": {"as_int": 3}}]},
        {"target": "torch.ops.aten.view.default", "outputs": [{"as_tensor": {"name": "flat"}}],
         "inputs": [{"name": "self", "arg": {"as_tensor": {"name": "y"}}},
                    {"name": "size", "arg": {"as_sym_ints": [{"as_name": "m"}]}}]}],
      "outputs": [{"as_tensor": {"name": "flat"}}]}}})json";
}

Graph<> read(const std::string& json, const InputSizes& sizes = {}) {
  return ExportedProgram(Records{{{"models/model.json", json}}}).graph(sizes);
}

Dims result_sizes(const InputSizes& sizes) {
  const Graph graph = read(program_json(), sizes);
  return graph.metadata(graph.results()[0]).sizes;
}

TEST_CASE("a program becomes a graph whose sizes are computed by rules") {
  const Graph graph = read(program_json());
  CHECK(testing::names_in(graph) == "x layers_0_weight y flat output");
  CHECK(testing::named(graph, "y").module() == "layers.0");
  CHECK(testing::named(graph, "flat").op() == AnyOp(ops::View{.size = {15}}));
  CHECK_NOTHROW(verify(graph));
}

TEST_CASE("one program answers for every size in its range") {
  CHECK(result_sizes({.batch = 64}) == Dims{192});
  CHECK(result_sizes({.batch = 1}) == Dims{3});
  CHECK(result_sizes({.batch = 9, .inputs = {{"x", {7, 4}}}}) == Dims{21});
}

TEST_CASE("other sizes are refused, with the cause") {
  CHECK_THROWS_WITH(result_sizes({.batch = 65}), "dimension 0 of input x cannot be 65: it was exported for 1 to 64");
  CHECK_THROWS_WITH(result_sizes({.inputs = {{"x", {2, 5}}}}), says("it is fixed at 4") && says("dynamic_shapes"));
  CHECK_THROWS_WITH(result_sizes({.inputs = {{"x", {2}}}}), says("has 2 dimensions"));
  CHECK_THROWS_WITH(result_sizes({.inputs = {{"z", {2, 4}}}}), says("no input 'z': its inputs are x"));

  const std::string fixed =
      replaced(program_json(), R"j({"as_expr": {"expr_str": "Symbol('s0', integer=True)", "hint": {"as_int": 5}}})j",
               R"({"as_int": 5})");
  CHECK_THROWS_WITH(read(fixed, {.batch = 6}), says("fixed batch size") && says("Dim.AUTO"));
  CHECK_NOTHROW(read(fixed, {.batch = 5}));
}

TEST_CASE("a damaged program is refused, with the cause") {
  const auto damaged = [](const std::string& from, const std::string& to) {
    return read(replaced(program_json(), from, to));
  };
  CHECK_THROWS_WITH(read(program_json().substr(0, 500)), says("not valid JSON"));
  CHECK_THROWS_WITH(ExportedProgram(Records{}), says("no exported program"));
  CHECK_THROWS_WITH(damaged(R"("major": 8)", R"("major": 9)"), says("version 9") && says("update metafx"));
  CHECK_THROWS_WITH(damaged(R"("nodes")", R"("knots")"), says("'nodes' is missing"));
  CHECK_THROWS_WITH(damaged(R"("dtype": 7)", R"("dtype": 20)"), says("dtype numbered 20"));
  CHECK_THROWS_WITH(damaged(R"([{"as_name": "m"}])", R"([{"as_name": "q"}])"),
                    says("'q' is read before it is defined"));
  CHECK_THROWS_WITH(damaged(R"({"as_int": 3}}])", R"({"as_int": 2}}])"),
                    "flat (view): sizes [10] do not fit a tensor of 15 elements");
  CHECK_THROWS_WITH(damaged("aten.linear", "mylib.linear"),
                    says("layers.0 (mylib::linear): its op is not in the op set"));
  CHECK_THROWS_WITH(damaged("aten.linear.default", "higher_order.while_loop"),
                    says("nodes[0]") && says("while_loop lacks arguments"));
}

TEST_CASE("what is beyond the limits is refused") {
  const auto changed = [](const std::string& from, const std::string& to) {
    return read(replaced(program_json(), from, to));
  };
  const auto repeated = [](const std::string& text, std::size_t times) {
    std::string all;
    for (; times > 0; --times) all += text;
    return all;
  };
  const std::string sizes = R"("sizes": [)";
  CHECK_THROWS_WITH(changed(sizes, sizes + repeated(R"({"as_int": 1},)", 11)), says("more than the limit of 12"));
  CHECK_THROWS_WITH(changed(R"([{"as_int": 3}, {"as_int": 4}])", R"([{"as_int": 4294967296}, {"as_int": 4294967296}])"),
                    says("overflows 64 bits"));
  CHECK_THROWS_WITH(read(repeated("[", 5000) + repeated("]", 5000)), says("nests deeper than the limit"));
  CHECK_THROWS_WITH(changed("layers.0.weight", repeated("a.", 600)), says("longer than the limit of 1024"));
  CHECK_THROWS_WITH(changed(R"("nodes": [)", R"("nodes": [)" + repeated("0,", detail::max_nodes)),
                    says("more nodes than the limit"));
}

TEST_CASE("a number from data keeps its bound only through arithmetic that rises with it") {
  using namespace detail::pt2;
  const auto most = [](std::string_view function, const std::vector<Binding>& arguments) {
    return apply_to_bounds(function, arguments, false).most;
  };
  const FromData six{6};
  CHECK(most("mul", {Scalar(2), six}) == Scalar(12));
  CHECK(most("floordiv", {six, Scalar(4)}) == Scalar(1));
  CHECK_FALSE(most("sub", {Scalar(9), six}));
  CHECK_FALSE(most("mul", {Scalar(-1), six}));
  CHECK_FALSE(most("mod", {six, Scalar(6)}));
  CHECK_THROWS_WITH(costliest({}, "size"), says("has no bound") && says("torch._check"));
}

TEST_CASE("a weight's record must hold its tensor, and is not read") {
  Records records{
      {{"models/model.json", program_json()},
       {"data/weights/weight_0", std::string(47, '\0')},
       {"data/weights/model_weights_config.json",
        R"({"config": {"layers.0.weight": {"path_name": "weight_0", "use_pickle": false, "tensor_meta": {"device": {"type": "cpu"}}}}})"}}};
  CHECK_THROWS_WITH(ExportedProgram(records).graph(), says("has 47 bytes, but float32[3, 4] needs 48"));
  records.files["data/weights/weight_0"] += '\0';
  CHECK(parameter_count(ExportedProgram(records).graph()) == 12);
}

TEST_CASE("size expressions follow Python") {
  const auto value = [](std::string_view text) {
    return detail::evaluate_size(text, [](std::string_view) { return 7; });
  };
  CHECK(value("Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))") == 13);
  CHECK(value("FloorDiv(Mul(Integer(-1), Symbol('s')), Integer(2))") == -4);
  CHECK(value("PythonMod(Integer(-7), Integer(3))") == 2);
  CHECK(value("Min(Integer(9), Pow(Symbol('s'), Integer(2)), Integer(8))") == 8);
  CHECK(value("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s'))))") == 10);
  CHECK_THROWS_WITH(value("Mul(Rational(1, 2), Symbol('s'))"), says("fraction 3.5"));
  CHECK_THROWS_WITH(value("Pow(Integer(10), Integer(30))"), says("overflows"));
  CHECK_THROWS_WITH(value("Mod(Integer(1), Integer(0))"), says("by zero"));
  CHECK_THROWS_WITH(value("Gamma(Integer(1))"), says("'Gamma'"));
  CHECK_THROWS_WITH(value("Add(Integer(1), "), says("cannot read"));

  std::string nested;
  for (int depth = 0; depth < 100'000; ++depth) nested += "Identity(";
  CHECK_THROWS_WITH(value(nested), says("cannot read"));
}

}  // namespace
}  // namespace metafx
