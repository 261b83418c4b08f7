#include <ATen/ops/square_native.h>
#include <torch/jit.h>
#include <torch/torch.h>

#include <map>
#include <metafx/libtorch.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;
using testing::Around;
using testing::named;
using testing::names_in;

// Each node as "opcode name sizes".
std::string listing(const AnyGraph& graph) {
  std::vector<std::string> rows;
  for (const AnyNode node : graph.nodes()) {
    if (!node.is<Output>())
      rows.push_back(detail::concat(detail::opcode_of(node.kind()), ' ', node.name(), ' ', node.output().sizes));
  }
  return detail::join(rows, "; ");
}

Around<nn::Linear> summing_model() {
  return {"linear", nn::Linear(2, 2),
          [](nn::Linear& linear, const at::Tensor& x) { return linear(x.size(0) > 1 ? x.sum(0) : x); }};
}

TEST_CASE("a branch on a size is traced, and the graph refuses other sizes") {
  CHECK(names_in(symbolic_trace(summing_model(), meta_arg("x", {1, 2, 2})).graph()) == "x linear output");
  GraphModule gm = symbolic_trace(summing_model(), meta_arg("x", {2, 2, 2}));
  CHECK(gm.name() == "Around");
  CHECK(listing(gm.graph()) == "placeholder x [2, 2, 2]; call_method sum [2, 2]; call_module linear [2, 2]");
  CHECK_THROWS_WITH(gm(torch::ones({1, 2, 2})),
                    says("input x has sizes [1, 2, 2], but the graph was traced for [2, 2, 2]"));
  CHECK_THROWS_WITH(propagate_shapes(gm.graph(), {meta({3, 2, 2})}), says("traced for"));
  CHECK_THROWS_WITH(symbolic_trace(summing_model(), meta_arg("x", {2, 2, 2}).dynamic({0})),
                    "dimension 0 of x is not dynamic: at size 1 the model comes to linear in the place of sum");
}

TEST_CASE("a dynamic dimension may reach sizes, numbers and constants") {
  Around<nn::Linear> model("fc", nn::Linear(6, 4), [](nn::Linear& fc, const at::Tensor& x) {
    const Int batch = x.size(0);
    return fc(x.transpose(0, 1).contiguous().view({batch, 6})) / std::sqrt(batch) + torch::tensor({batch});
  });
  GraphModule gm = symbolic_trace(model, meta_arg("x", {4, 2, 3}).dynamic({0}));
  for (const Int batch : {1, 4, 7}) {
    const at::Tensor x = torch::randn({batch, 2, 3});
    CHECK(gm(x).equal(model.forward(x)));
  }
  CHECK_THROWS_WITH(gm(torch::ones({4, 3, 2})), says("traced for [*, 2, 3]"));

  CHECK(gm.apply_pass(split_bias));
  const at::Tensor x = torch::randn({9, 2, 3});
  CHECK(gm(x).allclose(model.forward(x), 1e-5, 1e-5));
  CHECK(MetaInfoProp(gm).run(x)[named(gm.graph(), "linear")].fwd_flop == 2 * 9 * 6 * 4);

  CHECK(gm.apply_pass(fold_constants(gm)));
  CHECK_THROWS_WITH(gm(torch::ones({3, 2, 3})), says("depends on the inputs' sizes, and has been edited"));
}

TEST_CASE("dynamic dimensions of one size are tied, and a bare graph keeps those that it can") {
  const auto add = [](const at::Tensor& a, const at::Tensor& b) { return a + b; };
  Graph graph = Tracer().trace(add, meta_arg("a", {3, 2}).dynamic({0}), meta_arg("b", {3, 2}).dynamic({0}));
  CHECK_NOTHROW(propagate_shapes(graph, {meta({8, 2}), meta({8, 2})}));
  CHECK_THROWS_WITH(propagate_shapes(graph, {meta({8, 2}), meta({1, 2})}), says("tied"));
  CHECK_THROWS_WITH(symbolic_trace(nn::Linear(3, 3), meta_arg("x", {2, 3}).dynamic({1})),
                    says("dimension 1 of x is not dynamic"));
}

TEST_CASE("without meta args a module is captured at its first inputs") {
  nn::Sequential model(nn::Linear(4, 3), nn::ReLU());
  GraphModule gm = symbolic_trace(model);
  CHECK(gm.parameters().size() == 2);
  CHECK_THROWS_WITH(gm.graph(), says("Sequential has no graph yet"));
  MetaInfoProp(gm).run(torch::ones({2, 4}));
  CHECK(names_in(gm.graph()) == "input _0 relu output");
  CHECK(named(gm.graph(), "relu").module() == "1");

  const auto scale = [](const at::Tensor& a, const at::Tensor& b, double factor = 1) { return a * b * factor; };
  const at::Tensor two = torch::full({1}, 2.0);
  CHECK(symbolic_trace(scale)(two, two).item<float>() == 4);
  CHECK(symbolic_trace(scale, meta_arg("a"), meta_arg("b"), 3.0)(two, two).item<float>() == 12);
  CHECK_THROWS_WITH(symbolic_trace(scale)(two), says("cannot be called with 1 tensors"));
  CHECK_THROWS_WITH(Tracer().trace(scale), says("needs the sizes"));
}

at::Tensor halve(const at::Tensor& x) { return x / 2; }

TEST_CASE("concrete args are baked in, and inputs and results may be nested") {
  using Named = std::map<std::string, at::Tensor>;
  const auto model = [](const std::vector<at::Tensor>& xs, const std::optional<at::Tensor>& mask,
                        const at::Tensor& table, bool negate) {
    const at::Tensor sum = xs[0] + xs[1] + table;
    return std::tuple(negate ? -sum : sum, mask, std::vector{sum * 2, sum * 3},
                      Named{{"a", xs[0].sin()}, {"b", xs[1].cos()}});
  };
  const at::Tensor table = torch::randn({3});
  GraphModule gm = symbolic_trace(NamedFunction{"mix", model}, std::vector{meta({3}), meta({3})},
                                  std::optional<MetaTensor>(), concrete_arg(table), true);
  CHECK(gm.name() == "mix");
  CHECK(symbolic_trace(&at::native::square, meta({2})).name() == "square");
  CHECK(symbolic_trace(halve, meta({2})).name() == "halve");
  CHECK(placeholders(gm.graph()).size() == 2);

  const std::vector xs{torch::randn({3}), torch::randn({3})};
  const auto expected = model(xs, std::nullopt, table, true);
  const auto results = gm.forward<std::remove_const_t<decltype(expected)>>(xs, std::nullopt);
  CHECK(testing::same(detail::flatten_tensors(results).tensors, detail::flatten_tensors(expected).tensors));
  CHECK(std::get<3>(results).at("b").equal(xs[1].cos()));
  CHECK_FALSE(std::get<1>(results));
  CHECK_THROWS_WITH(gm(xs), says("5 tensors where one was asked for"));
}

TEST_CASE("small constants keep their values, however they are written") {
  const auto model = [](const at::Tensor& x) {
    const at::Tensor mask = torch::zeros({3});
    mask.accessor<float, 1>()[1] = 5;
    const at::Tensor written = torch::tensor({1.0F, 2.0F, 3.0F}).mul_(x);
    const Int repeats = (torch::arange(5) * 2)[1].item<Int>();
    return (written + mask + torch::tensor(std::vector<float>{0, 0, 0})).repeat({repeats}) *
           torch::one_hot(torch::tensor(5));
  };
  GraphModule gm = symbolic_trace(model, meta({3}));
  CHECK_THAT(names_in(gm.graph()), says("constant_0 lift_fresh_copy to mul_"));
  for (int run = 0; run < 2; ++run) {
    const at::Tensor x = torch::randn({3});
    CHECK(gm(x).equal(model(x)));
  }
}

TEST_CASE("what would bake in data is refused") {
  const auto branching = [](const at::Tensor& x) { return at::is_nonzero(x.sum() > 0) ? x : -x; };
  CHECK_THROWS_WITH(symbolic_trace(branching, meta({3})),
                    says("is_nonzero: it needs the data of a tensor") && says("torch::where"));
  const auto overwritten = [](const at::Tensor& x) { return x * torch::ones({3}).add_(x).sum().item<float>(); };
  CHECK_THROWS_WITH(symbolic_trace(overwritten, meta({3})), says("needs the data"));
  CHECK_THROWS_WITH(symbolic_trace([](const at::Tensor& x) { return x * torch::rand({}).item<float>(); }, meta({3})),
                    says("needs the data"));

  // Its momentum comes from a counter that changes with every step, which matters only if the graph is to run.
  const nn::BatchNorm1d averaging(nn::BatchNorm1dOptions(3).momentum(std::nullopt));
  CHECK_THROWS_WITH(symbolic_trace(averaging, meta({2, 3})), says("needs the data"));
  CHECK(profile(averaging, meta({2, 3})).parameters == 6);

  const auto positive = [](const at::Tensor& x) { return x.masked_select(x > 0); };
  CHECK_THROWS_WITH(symbolic_trace(positive, meta({3})), says("masked_select: its sizes depend on data"));
  CHECK(
      symbolic_trace(positive, {.data_dependent_sizes = true}, meta({3}))(torch::tensor({1.0F, -1.0F, 2.0F})).numel() ==
      2);
}

struct ScopedBlock : nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    const ModuleScope scope(*this);
    return (norm(fc(x.sin())) * fc->bias).view({-1, 4}).cos();
  }

  nn::Linear fc = register_module("fc", nn::Linear(4, 4));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(4));
};

struct LeafBlocks : DefaultPolicy {
  static bool is_leaf(const ModuleInfo& module) { return module.type == "ScopedBlock"; }
};

TEST_CASE("all six kinds of node appear, and the policy decides what is a leaf") {
  using Holder = std::shared_ptr<ScopedBlock>;
  Around<Holder> model("block", std::make_shared<ScopedBlock>(), [](Holder& block, const at::Tensor& x) {
    const at::Tensor y = block->forward(x).exp();
    const ModuleScope scope("tail");
    return y * 2;
  });
  const at::Tensor x = torch::randn({3, 4, 4});
  GraphModule layers = symbolic_trace(model, meta_arg("x", x));
  CHECK(listing(layers.graph()) ==
        "placeholder x [3, 4, 4]; call_function sin [3, 4, 4]; get_attr block_fc_bias [4]; call_module block_fc [3, 4, "
        "4]; "
        "call_module block_norm [3, 4, 4]; call_function mul [3, 4, 4]; call_method view [12, 4]; call_function cos "
        "[12, 4]; "
        "call_function exp [12, 4]; call_function mul_1 [12, 4]");
  for (const auto& [name, module] :
       std::map<std::string, std::string>{{"sin", "block"}, {"cos", "block"}, {"exp", ""}, {"mul_1", "tail"}}) {
    CHECK(named(layers.graph(), name).module() == module);
  }

  Tracer<LeafBlocks> tracer;
  GraphModule blocks(model, tracer.trace(model, meta_arg("x", x)));
  CHECK(names_in(blocks.graph()) == "x block exp mul output");

  const auto eager = testing::outcome(model, [&] { return model.forward(x); });
  const auto kernels = testing::measure([&] { model.forward(x); }).kernels;
  for (GraphModule<>* gm : {&layers, &blocks}) {
    CHECK(profile(*gm).flops == profile(model, x).flops);
    CHECK(profile(*gm).memory.saved_bytes == profile(model, x).memory.saved_bytes);
    CHECK(testing::measure([&] { gm->forward(x); }).kernels == kernels);
    CHECK(testing::outcome(model, [&] { return gm->forward(x); })[0].equal(eager[0]));
  }
}

TEST_CASE("a layer that is called twice is two nodes, and a small cache survives a second trace") {
  at::Tensor cache;
  Around<nn::BatchNorm1d> model("norm", nn::BatchNorm1d(2), [&](nn::BatchNorm1d& norm, const at::Tensor& x) {
    if (!cache.defined()) cache = torch::arange(2.0);
    return norm(norm(x)) * cache;
  });
  const at::Tensor x = torch::randn({3, 2});
  GraphModule first = symbolic_trace(model, x);
  CHECK(names_in(first.graph()) == "input norm norm_1 constant_0 mul output");
  CHECK(first(x).equal(symbolic_trace(model, x)(x)));
  CHECK(model.layer->num_batches_tracked.item<Int>() == 4);
}

TEST_CASE("the bias split gives the nodes of ColossalAI") {
  const auto doubled = [](auto& layer, const at::Tensor& x) { return layer(x) * 2; };
  const TraceOptions split{.bias_addition_split = true};
  CHECK(listing(symbolic_trace(Around<nn::Linear>("linear", nn::Linear(3, 6), doubled), split, meta_arg("x", {3, 3}))
                    .graph()) ==
        "placeholder x [3, 3]; get_attr linear_weight [6, 3]; get_attr linear_bias [6]; call_function linear [3, 6]; "
        "call_function add [3, 6]; call_function mul [3, 6]");
  CHECK(listing(symbolic_trace(Around<nn::Conv2d>("conv", nn::Conv2d(3, 6, 2), doubled), split,
                               meta_arg("x", {4, 3, 64, 64}))
                    .graph()) ==
        "placeholder x [4, 3, 64, 64]; get_attr conv_weight [6, 3, 2, 2]; get_attr conv_bias [6]; call_function conv2d "
        "[4, 6, 63, 63]; "
        "call_method view [6, 1, 1]; call_function add [4, 6, 63, 63]; call_function mul [4, 6, 63, 63]");
}

TEST_CASE("the bias split keeps results and gradients") {
  const auto check = [](nn::AnyModule layer, at::IntArrayRef sizes) {
    const at::Tensor x = torch::randn(sizes);
    nn::Sequential model(std::move(layer));
    GraphModule gm = symbolic_trace(model, {.bias_addition_split = true}, x);
    CHECK(named(gm.graph(), "add").is<ops::Add>());
    const auto eager = testing::outcome(*model, [&] { return model->forward(x); });
    CHECK(testing::close(testing::outcome(*model, [&] { return gm(x); }), eager, 1e-3));
    CHECK(gm.apply_pass(fuse_bias));
    CHECK(testing::close(testing::outcome(*model, [&] { return gm(x); }), eager, 1e-3));
  };
  check(nn::AnyModule(nn::Linear(4, 4)), {4, 4, 4});
  check(nn::AnyModule(nn::Conv1d(4, 4, 1)), {4, 4});
  check(nn::AnyModule(nn::Conv2d(nn::Conv2dOptions(2, 4, 3).padding(torch::kSame))), {1, 2, 4, 4});
  check(nn::AnyModule(nn::Conv3d(2, 4, 2)), {1, 2, 5, 5, 5});
  check(nn::AnyModule(nn::ConvTranspose1d(2, 4, 2)), {3, 2, 3});
  check(nn::AnyModule(nn::ConvTranspose2d(nn::ConvTranspose2dOptions(2, 4, 2).groups(2))), {3, 2, 3, 3});
  check(nn::AnyModule(nn::ConvTranspose3d(2, 4, 2)), {1, 2, 3, 3, 3});

  const at::Tensor batch = torch::randn({2, 3, 3});
  for (const double beta : {0.0, 1.0, -0.5}) {
    const auto products = [beta](const at::Tensor& c, const at::Tensor& a) {
      return c.addmm(a[0], a[1], beta, 2) + c.addbmm(a, a, beta, 3);
    };
    const at::Tensor addend = beta == 0 ? torch::full({3}, NAN) : torch::randn({3});
    GraphModule gm = symbolic_trace(products, {.bias_addition_split = true}, addend, batch);
    CHECK_THAT(names_in(gm.graph()), !says("addmm") && !says("addbmm"));
    CHECK(gm(addend, batch).allclose(products(addend, batch), 1e-4, 1e-4));
  }

  nn::Linear linear(4, 4);
  const auto lowered = [&](const at::Tensor& x) {
    return in_mode({.autocast = DType::BFloat16}, at::kCPU, [&] { return linear(x); });
  };
  const at::Tensor x = torch::randn({2, 4});
  CHECK(testing::close({symbolic_trace(lowered, {.bias_addition_split = true}, x)(x)}, {lowered(x)}, 2e-2));
}

TEST_CASE("a TorchScript module is traced with its own paths and names") {
  torch::jit::Module layer("Layer");
  layer.register_parameter("weight", torch::randn({4, 4}, torch::requires_grad()), false);
  layer.define("def forward(self, x):\n  return torch.relu(torch.linear(torch.sin(x), self.weight))\n");
  torch::jit::Module net("Net");
  net.register_module("inner", layer);
  net.define(
      "def forward(self, ids, scale: float = 2.0):\n  assert ids.dim() == 2\n  return {'y': self.inner.forward(ids) * "
      "scale}\n");

  const at::Tensor x = torch::randn({3, 4});
  GraphModule gm = symbolic_trace(net, x);
  CHECK(gm.name() == "Net");
  CHECK(names_in(gm.graph()) == "ids sin inner_weight linear relu mul output");
  CHECK(named(gm.graph(), "sin").module() == "inner");
  CHECK(named(gm.graph(), "mul").module().empty());
  CHECK(gm.named_parameters()["inner.weight"].is_same(layer.attr("weight").toTensor()));
  CHECK(gm.forward<std::map<std::string, at::Tensor>>(x).at("y").equal(net({x}).toGenericDict().at("y").toTensor()));
  CHECK(profile(net, x).flops == ForwardBackward{2 * 3 * 4 * 4, 2 * 3 * 4 * 4});
  CHECK_THROWS_WITH(symbolic_trace(net, meta({3, 5})), says("inner (linear)") && !says("Traceback"));
  CHECK_THROWS_WITH(symbolic_trace(net, meta({4})), says("AssertionError"));
}

TEST_CASE("tensors in a tuple are inputs, and no constants") {
  using State = std::tuple<at::Tensor, std::pair<double, at::Tensor>>;
  const auto model = [](const at::Tensor& x, const State& state) {
    const auto& [hidden, scaled] = state;
    return x - (hidden * scaled.first / scaled.second);
  };
  const auto state = [] { return State{torch::randn({3}), {2.0, torch::rand({3}) + 1}}; };
  const at::Tensor x = torch::randn({3});
  GraphModule module = symbolic_trace(model, x, state());
  const State other = state();
  CHECK(module(x, other).equal(model(x, other)));
  CHECK(profile(model, x, other).inputs.size() == 3);
}

TEST_CASE("a meta tensor may need a gradient") {
  const torch::nn::Linear layer(16, 4);
  CHECK(profile(layer, meta({8, 16})).flops.backward == 2 * 8 * 16 * 4);
  CHECK(profile(layer, meta({8, 16}).with_grad()).flops.backward == 2 * 2 * 8 * 16 * 4);
}

TEST_CASE("unread parameters and buffers are in the peak, each storage once") {
  torch::nn::Linear layer(16, 4);
  const at::Tensor x = torch::randn({8, 16});
  const Int plain = profile(layer, x).memory.peak_bytes;
  const at::Tensor table = layer->register_buffer("table", torch::zeros({1000}));
  layer->register_buffer("half_of_it", table.slice(0, 500));
  layer->register_buffer("view_of_the_weight", layer->weight.detach().t());
  layer->register_parameter("spare", torch::zeros({30}));
  CHECK(profile(layer, x).memory.peak_bytes == plain + (4 * 1030));
  GraphModule module = symbolic_trace(layer, x);
  CHECK(std::abs(run_step(module, {x}).peak_bytes - profile(module).memory.peak_bytes) <= 64);
}

}  // namespace
}  // namespace metafx
