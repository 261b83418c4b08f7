#include <torch/torch.h>

#include <array>
#include <map>
#include <metafx/libtorch.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

struct Encoded {
  at::Tensor mean;
  std::optional<at::Tensor> spread;
  std::vector<at::Tensor> hidden;
};

struct Batch {
  at::Tensor tokens;
  int repeats = 1;
  std::tuple<at::Tensor, at::Tensor> state;
  std::map<std::string, at::Tensor> extras;
};

struct Limits {
  int most = 0;
};

// Its members cannot be bound to names, and need not be.
struct Settings : Limits {
  float scales[2]{};  // NOLINT(modernize-avoid-c-arrays)
  std::vector<Settings> inner;
};

struct StructuredModel : nn::Module {
  Encoded forward(const Batch& batch, const Settings& settings) {
    const auto [sequence, state] = lstm->forward(batch.tokens.repeat({batch.repeats, 1, 1}), batch.state);
    return {head(sequence) * batch.extras.at("gain") * settings.scales[1],
            std::nullopt,
            {std::get<0>(state), std::get<1>(state)}};
  }

  nn::LSTM lstm = register_module("lstm", nn::LSTM(4, 6));
  nn::Linear head = register_module("head", nn::Linear(6, 3));
};

Batch some_batch() {
  return {
      torch::randn({5, 2, 4}), 2, {torch::randn({1, 2, 6}), torch::randn({1, 2, 6})}, {{"gain", torch::randn({3})}}};
}

TEST_CASE("tensors come and go in structs, tuples, vectors, maps and optionals") {
  const auto model = std::make_shared<StructuredModel>();
  const Settings settings{{}, {1, 2}, {}};
  const Profile profiled = profile(model, some_batch(), settings);
  CHECK(profiled.inputs.size() == 4);
  CHECK(profiled.flops.forward == 2 * 10 * 2 * ((4 * 6 * (4 + 6)) + (6 * 3)));

  GraphModule gm = symbolic_trace(model, some_batch(), settings);
  const Batch batch = some_batch();
  const auto traced = gm.forward<Encoded>(batch);
  const Encoded eager = model->forward(batch, settings);
  CHECK((traced.mean.equal(eager.mean) && !traced.spread && testing::same(traced.hidden, eager.hidden)));

  const auto run = [&](const Batch& given) { return model->forward(given, settings); };
  CHECK(testing::same(testing::outcome(*model, [&] { return checkpoint(run, batch).mean; }),
                      testing::outcome(*model, [&] { return run(batch).mean; })));
}

TEST_CASE("a callable keeps the paths of a module that is no holder") {
  StructuredModel model;
  const Step step = capture_step(with_forward(model, [&](const at::Tensor& x) { return model.head(x); }), meta({2, 6}));
  CHECK_THAT(text_of(summarize(step)), says("head") && says("StructuredModel"));
  CHECK(step.forward.annotations().unread_parameters.front().name == "lstm.weight_ih_l0");
}

TEST_CASE("a profile follows one random draw, says so, and leaves the generator alone") {
  const auto model =
      std::make_shared<testing::Around<nn::Linear>>("fc", nn::Linear(4, 4), [](nn::Linear& fc, at::Tensor x) {
        for (int layer = 0; layer < 16; ++layer) {
          if (torch::rand({1}).item<float>() < 0.5) x = fc(x);
        }
        return x;
      });
  torch::manual_seed(3);
  const Profile profiled = profile(model, meta({2, 4}));
  Int layers = 0;
  for (int layer = 0; layer < 16; ++layer) layers += torch::rand({1}).item<float>() < 0.5 ? 1 : 0;
  CHECK(profiled.flops.forward == layers * 2 * 2 * 4 * 4);
  CHECK_THAT(text_of(profiled), says("one draw is followed"));

  const auto draws = [](const at::Tensor& x) {
    const Int rows = torch::randint(1, 3, {1}).item<Int>() + torch::randperm(2)[0].item<Int>();
    return x.narrow(0, 0, rows) * torch::randn({}).item<float>() * torch::full({1}, 0.5).bernoulli().item<float>();
  };
  CHECK_THAT(text_of(profile(draws, meta({3}))), says("one draw is followed"));

  const auto checkpointed = [&](const at::Tensor& x) { return checkpoint(model, x); };
  torch::manual_seed(3);
  CHECK(profile(checkpointed, meta({2, 4})).recompute_flops == profiled.flops.forward);
}

TEST_CASE("a model that reads its inputs is profiled and planned along the path of the example") {
  nn::Linear fc(4, 4);
  const auto unrolled = with_forward(fc, [&](at::Tensor x, const at::Tensor& lengths) {
    for (Int step = 0; step < lengths.max().item<Int>(); ++step) x = fc(x);
    return x;
  });
  const at::Tensor lengths = torch::tensor({3, 7});
  const Profile profiled = profile(unrolled, meta({2, 4}), lengths);
  CHECK(profiled.flops.forward == 7 * 2 * 2 * 4 * 4);
  CHECK_THAT(text_of(profiled), says("those of the examples are followed"));
  CHECK(make_plan(unrolled, INT64_MAX, meta({2, 4}), lengths).forward_flops == profiled.flops.forward);
  CHECK_THROWS_WITH(symbolic_trace(unrolled, meta({2, 4}), lengths), says("The tensor comes from max"));
}

TEST_CASE("an error about data names the call that made the tensor") {
  const auto failing = [](testing::Around<nn::Sequential>::Body body) {
    return testing::Around<nn::Sequential>("gate", nn::Sequential(nn::Linear(4, 1), nn::Sigmoid()), std::move(body));
  };
  const auto reads = [](nn::Sequential& gate, const at::Tensor& x) { return x * gate->forward(x).item<float>(); };
  CHECK_THROWS_WITH(profile(failing(reads), meta({1, 4})), says("The tensor comes from sigmoid in gate.1"));
  const auto points = [](nn::Sequential& gate, const at::Tensor& x) {
    return x * *gate->forward(x).sin().data_ptr<float>();
  };
  CHECK_THROWS_WITH(symbolic_trace(failing(points), meta({1, 4})), says("The tensor comes from sin, after gate.1"));
  const auto branches = [](const at::Tensor& x) { return x[0].item<bool>() ? x : -x; };
  CHECK_THROWS_WITH(profile(branches, meta_arg("flags", {2})), says("The tensor is the input flags"));
}

}  // namespace
}  // namespace metafx
