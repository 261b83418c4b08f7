#include <torch/torch.h>

#include <fstream>
#include <metafx/libtorch.hpp>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "checks.hpp"
#include "fixtures/nested_checkpoints.inc"
#include "graphs.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;
using testing::close;
using testing::named;
using testing::NestedCheckpoints;
using testing::outcome;
using testing::same;

at::Tensor leaf(at::IntArrayRef sizes) { return torch::randn(sizes, torch::requires_grad()); }

testing::Tensors plain_outcome(NestedCheckpoints model, const at::Tensor& x) {
  model.is_checkpointed = false;
  return outcome(model, [&] { return model.forward(x); });
}

TEST_CASE("nested checkpoints replay dropout, update statistics once, and give the plain gradients") {
  NestedCheckpoints model;
  const at::Tensor x = torch::randn({6, 8});
  CHECK(close(outcome(model, [&] { return model.forward(x); }), plain_outcome(model, x), 1e-5));

  const at::Tensor input = leaf({6, 8});
  const auto gradients = [&](bool is_checkpointed) {
    model.is_checkpointed = is_checkpointed;
    torch::manual_seed(1);
    return torch::autograd::grad({model.forward(input.sin()).sum()}, {input, model.second->weight});
  };
  CHECK(close(gradients(true), gradients(false)));
  CHECK_FALSE(model.first->weight.grad().defined());
}

TEST_CASE("a checkpoint takes and gives several tensors, and reaches those that it captured") {
  const at::Tensor a = leaf({3});
  const at::Tensor w = leaf({3});
  const auto gradients = [&](bool is_checkpointed) {
    const at::Tensor captured = a * w;
    const auto part = [&](const at::Tensor& x, const std::vector<at::Tensor>& more, double factor) {
      return std::tuple(x.sin() * captured * w * factor, more[0].argmax(), std::vector{x, more[1].exp(), x.cos()}, 7);
    };
    const std::vector more{a * 2, a * 3};
    const auto [product, index, list, number] =
        is_checkpointed ? checkpoint(part, captured, more, 0.5) : part(captured, more, 0.5);
    CHECK(number == 7);
    CHECK_FALSE(index.requires_grad());
    return torch::autograd::grad({(product + list[0] + list[1]).sum()}, {a, w});
  };
  CHECK(close(gradients(true), gradients(false), 1e-5));
  CHECK_FALSE(w.grad().defined());
}

TEST_CASE("a checkpoint replays autocast, a generator of its own, and state that it reads and writes") {
  nn::Linear linear(8, 8);
  const at::Tensor steps = linear->register_buffer("steps", torch::ones({1}));
  const at::Tensor x = torch::randn({4, 8});
  const auto run = [&](bool is_checkpointed) {
    const at::Generator generator = at::detail::createCPUGenerator(5);
    const auto part = [&](const at::Tensor& input) {
      return linear(input).square() * torch::rand({8}, generator) * steps.add_(1).clone();
    };
    return outcome(*linear, [&] {
      return in_mode({.autocast = DType::BFloat16}, at::kCPU,
                     [&] { return is_checkpointed ? checkpoint(part, x) : part(x); });
    });
  };
  CHECK(same(run(true), run(false)));
  CHECK(same(outcome(*linear, [&] { return checkpoint(linear, x); }), outcome(*linear, [&] { return linear(x); })));
}

TEST_CASE("a checkpoint has second derivatives, and can be run through twice if that is asked for") {
  const at::Tensor x = leaf({3});
  const auto cube = [](const at::Tensor& y) { return y * y * y; };
  const at::Tensor first = torch::autograd::grad({checkpoint(cube, x).sum()}, {x}, {}, true, true)[0];
  CHECK(torch::autograd::grad({first.sum()}, {x})[0].allclose(6 * x));

  const at::Tensor loss = checkpoint(cube, x).sum();
  loss.backward({}, true);
  loss.backward();
  CHECK(x.grad().allclose(6 * x * x));
  CHECK_THROWS_WITH(loss.backward(), says("retain_graph"));
}

TEST_CASE("what a checkpoint could not run again is an error") {
  const at::Tensor w = leaf({3});
  CHECK_THROWS_WITH(checkpoint([](const at::Tensor& y) { return y.relu_(); }, w * 2), says("changes in place"));

  const at::Tensor x = torch::ones({3});
  const at::Tensor product = checkpoint([&](const at::Tensor& y) { return y * w; }, x);
  x.add_(1);
  CHECK_THROWS_WITH(product.sum().backward(), says("has been changed in place since"));

  const auto [whole, part] = checkpoint([&] {
    const at::Tensor y = w * 2;
    return std::pair(y, y[0]);
  });
  whole.mul_(3);
  CHECK_THROWS_WITH(part.backward(), says("returns twice"));

  Int count = 0;
  CHECK_THROWS_WITH(checkpoint([&] { return w.repeat({++count}); }).sum().backward(), says("other results"));
  const at::Tensor other = leaf({3});
  CHECK_THROWS_WITH(checkpoint([&] { return (++count % 2 == 0 ? w : other).sin(); }).sum().backward(),
                    says("used other tensors"));
}

TEST_CASE("trace_act_ckpt makes regions, which recompute when the graph runs") {
  NestedCheckpoints model;
  const at::Tensor x = torch::randn({6, 8});
  CHECK(symbolic_trace(model, x).graph().regions().empty());
  GraphModule gm = symbolic_trace(model, {.trace_act_ckpt = true}, x);
  CHECK(detail::join(detail::region_names(gm.graph())) == "checkpoint_0, checkpoint_0_0, checkpoint_0_1, checkpoint_1");
  CHECK(same(outcome(model, [&] { return gm(x); }), outcome(model, [&] { return model.forward(x); })));

  // The first layer is inside two checkpoints, the second inside two and then inside one.
  const Count recomputed = (2 * (2 * 6 * 8 * 32)) + (3 * (2 * 6 * 32 * 32));
  const Profile plain = profile(symbolic_trace(model, x));
  for (const Profile& checkpointed : {profile(gm), profile(model, x)}) {
    CHECK(checkpointed.recompute_flops == recomputed);
    CHECK(checkpointed.flops == plain.flops);
    CHECK(checkpointed.memory.saved_bytes < plain.memory.saved_bytes / 2);
    CHECK(checkpointed.modules.at(1).path == "first");
    CHECK(checkpointed.modules.at(1).recompute_flops == 2 * (2 * 6 * 8 * 32));
    CHECK(checkpointed.modules.at(1).flops.backward == 2 * 6 * 8 * 32);
  }

  const at::Tensor output = GraphModule(gm)(x);
  CHECK_NOTHROW(output.sum().backward());  // the module that made it is gone
}

TEST_CASE("checkpoints lower the measured peak to the predicted one") {
  nn::Sequential layers;
  for (int i = 0; i < 16; ++i) layers->extend(*nn::Sequential(nn::Linear(64, 64), nn::GELU()));
  const at::Tensor x = torch::randn({2048, 64});
  GraphModule gm = symbolic_trace(layers, x);
  const Int before = run_step(gm, {x}).peak_bytes;
  for (const auto& [first, last] :
       {std::pair("_0", "gelu_3"), {"_8", "gelu_7"}, {"_16", "gelu_11"}, {"_24", "gelu_15"}}) {
    enclose(gm.graph(), named(gm.graph(), first).id(), named(gm.graph(), last).id());
  }
  const Int after = run_step(gm, {x}).peak_bytes;
  CHECK(after < before / 2);
  CHECK(std::abs(after - profile(gm).memory.peak_bytes) <= 8192);  // a generator's state is no tensor of the graph
}

TEST_CASE("offloading empties the saved storages until backward comes to them") {
  const at::Tensor w = leaf({5});
  at::Tensor saved;
  const auto part = [&] { return detail::Tensors{(saved = w * 2).sin()}; };
  const at::Tensor y = detail::run_offloaded(part, true).at(0);
  CHECK(saved.storage().data() == nullptr);
  y.sum().backward();
  CHECK(saved.equal(w * 2));
  CHECK(w.grad().equal(2 * saved.cos()));

  CHECK(offload([](const at::Tensor& x) { return x.sin(); }, w).equal(w.sin()));

  NestedCheckpoints model;
  const at::Tensor x = torch::randn({6, 8});
  GraphModule gm = symbolic_trace(model, x);
  enclose(gm.graph(), named(gm.graph(), "first").id(), named(gm.graph(), "tanh").id(), RegionKind::Offload);
  CHECK(same(outcome(model, [&] { return gm(x); }), plain_outcome(model, x)));
  CHECK_THAT(gm.code(), says("metafx::offload([this](auto... inputs) { return offload_0(inputs...); }, input)"));
}

TEST_CASE("the generated code is that in the fixture, and gives the model's gradients") {
  NestedCheckpoints model;
  const at::Tensor x = torch::randn({6, 8});
  const GraphModule gm = symbolic_trace(model, {.trace_act_ckpt = true}, meta_arg("x", x));
  std::ostringstream fixture;
  fixture << std::ifstream(METAFX_SOURCE_DIR "/tests/fixtures/nested_checkpoints.inc").rdbuf();
  if (gm.code() != fixture.str())
    std::ofstream(std::filesystem::temp_directory_path() / "nested_checkpoints.inc") << gm.code();
  INFO("the code that is generated now is in nested_checkpoints.inc in the folder for temporary files");
  REQUIRE(gm.code() == fixture.str());

  NestedCheckpointsGraph generated(gm.tensors());
  CHECK(same(outcome(model, [&] { return generated.forward(x); }), outcome(model, [&] { return model.forward(x); })));
}

TEST_CASE("names from a model become distinct identifiers, and never code") {
  Graph graph;
  Value x = graph.placeholder("float", meta({2}));
  for (const char* path : {"a.b", "a_b", "A__B", "0\"); abort(); //\n", "checkpoint_0", "device"}) {
    x = graph.call_function(ops::Add{}, {x, graph.get_attr(path, meta({2}))}, {.name = "errno"});
  }
  graph.output({x});
  const std::string code = generate_code(graph, "*/ 7 net");
  CHECK_THAT(code,
             says("struct NetGraph {") && says("forward(at::Tensor float_value)") && says("errno_value = at::add("));
  CHECK_THAT(
      code, says("at::Tensor a_b;\n  at::Tensor a_b_1;\n  at::Tensor a_b_2;\n  at::Tensor layer_0_abort;\n  at::Tensor "
                 "checkpoint_0_value;\n  at::Tensor device_value;"));
  CHECK_THAT(code, says(R"(tensors.at("0\042); abort(); //\012"))"));
}

}  // namespace
}  // namespace metafx
