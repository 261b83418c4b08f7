#include <simdjson.h>
#include <torch/torch.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <map>
#include <metafx/libtorch.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

std::string pt2_file(const std::string& name) { return METAFX_SOURCE_DIR "/tests/fixtures/" + name + ".pt2"; }

TEST_CASE("a loaded program trains as it did in Python, with its buffers and tied weights") {
  using Catch::Matchers::WithinRel;
  const std::string name = GENERATE("train_cnn", "train_cnn_decomposed", "train_decoder", "train_recurrent");
  INFO(name);
  simdjson::dom::parser parser;
  const auto expected =
      parser.load(METAFX_SOURCE_DIR "/tests/fixtures/expected.json")[name.substr(0, name.find("_decomposed"))];

  GraphModule model = load_module(pt2_file(name));
  const std::vector<at::Tensor> inputs = load_sample_inputs(pt2_file(name)).value();
  torch::optim::SGD optimizer(model.parameters(), 0.0005);
  for (const auto step : expected["steps"]) {
    const Measurement measured = run_step(model, inputs);
    CHECK_THAT(measured.loss, WithinRel(step["loss"].get_double().value(), 1e-3));
    CHECK_THAT(measured.gradient_norm.value(), WithinRel(step["gradient_norm"].get_double().value(), 1e-3));
    optimizer.step();
  }
  double buffer_sum = 0;
  for (const at::Tensor& buffer : model.buffers()) buffer_sum += buffer.sum().item<double>();
  CHECK_THAT(buffer_sum, WithinRel(expected["buffer_sum"].get_double().value(), 1e-4));
}

TEST_CASE("a loaded program runs at the sizes that its file allows, edited or not") {
  GraphModule decoder = load_module(pt2_file("decoder"));
  const at::Tensor ids = torch::randint(50, {3, 9}, at::kLong);
  const at::Tensor logits = decoder(ids);
  CHECK(logits.sizes() == at::IntArrayRef{27, 50});
  CHECK(decoder.apply_pass(pipeline(eliminate_dead_code, split_bias)));
  CHECK(decoder(ids).allclose(logits, 1e-4, 1e-4));

  GraphModule cnn = load_module(pt2_file("cnn"));
  CHECK(cnn.named_parameters().contains("unused.weight"));
  CHECK_THROWS_WITH(cnn(torch::ones({65, 3, 16, 16})), says("64"));
  CHECK_THROWS_WITH(cnn(torch::ones({2, 3, 16, 16}, at::kDouble)),
                    says("input x is float64, but the graph is for float32"));
  cnn.eval();
  CHECK_THROWS_WITH(cnn(torch::ones({2, 3, 16, 16})), says("export the model in that mode"));

  using Result = std::map<std::string, std::vector<at::Tensor>>;
  CHECK(load_module(pt2_file("pairs"))
            .forward<Result>(torch::ones({3, 4}), torch::ones({6, 3}))
            .at("right")[0]
            .sum()
            .item<float>() == 18);
}

TEST_CASE("what a file cannot give a run is said") {
  CHECK_THROWS_WITH(load_module(pt2_file("decoder_weightless")), says("has no values for"));
  const at::Tensor ids = torch::zeros({2, 6}, at::kLong);
  const auto seeded = [&](std::uint64_t seed) {
    return load_module(pt2_file("decoder_weightless"), {.seed = seed})(ids);
  };
  CHECK(seeded(1).equal(seeded(1)));
  CHECK_FALSE(seeded(1).equal(seeded(2)));
  CHECK_FALSE(load_sample_inputs(pt2_file("cnn")));
  CHECK_THROWS_WITH(load_module(pt2_file("counted")), says("mul: it is given a size that depends on data"));
}

TEST_CASE("a captured step is the same after saving and loading") {
  const GraphModule gm = symbolic_trace(testing::NestedCheckpoints(), {.trace_act_ckpt = true}, meta({6, 8}));
  const Step step = capture_step(gm.graph());
  const auto json_of = [](const auto& thing) {
    std::ostringstream json;
    write_json(thing, json);
    return json.str();
  };
  const Step loaded = parse_step(json_of(step));
  CHECK(fingerprint(loaded.forward) == fingerprint(step.forward));
  CHECK(fingerprint(loaded.joint) == fingerprint(step.joint));
  CHECK(json_of(summarize(loaded)) == json_of(summarize(step)));
}

}  // namespace
}  // namespace metafx
