#include <torch/torch.h>

#include <map>
#include <metafx/libtorch.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "checks.hpp"
#include "custom_ops.hpp"
#include "graphs.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;
using testing::named;
using testing::names_in;
using testing::same;

TORCH_LIBRARY(metafx_test, library) {
  library.def("gram(Tensor x, int repeats=1) -> Tensor");
  library.impl("gram", c10::DispatchKey::CPU,
               [](const at::Tensor& x, std::int64_t /*repeats*/) { return x.mm(x.t()); });
}

at::Tensor gram(const at::Tensor& x, Int repeats) {
  return detail::call_aten(testing::Gram{repeats}, std::vector<c10::IValue>{x})[0].toTensor();
}

at::Tensor weight(at::IntArrayRef sizes) { return torch::ones(sizes, torch::requires_grad()); }

nn::Sequential small_cnn() {
  return nn::Sequential(nn::Conv2d(3, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::Dropout(), nn::Flatten(),
                        nn::Linear(144, 5));
}

// Everything about a model, and about its thread, that a trace must leave alone.
std::vector<at::Tensor> snapshot(const nn::Module& model) {
  std::vector<at::Tensor> state{at::detail::getDefaultCPUGenerator().get_state()};
  for (const auto& tensors : {model.parameters(), model.buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      state.push_back(tensor.detach().clone());
      state.push_back(tensor.grad().defined() ? tensor.grad().clone() : at::empty({0}));
      state.push_back(at::scalar_tensor(tensor._version()));
    }
  }
  return state;
}

struct Square : torch::autograd::Function<Square> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    return x * x;
  }
  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& gradient) {
    return {2 * gradient[0] * context->get_saved_variables()[0]};
  }
};

// Runs `body` with its own weight, as a model would.
struct Harness : nn::Module {
  std::function<at::Tensor(Harness&, const at::Tensor&)> body;
  at::Tensor scale = register_parameter("scale", torch::ones({4}));

  at::Tensor forward(const at::Tensor& x) { return body(*this, x); }
};

TEST_CASE("a module is captured at both levels, and each kernel knows its cause") {
  const Step step = capture_step(small_cnn(), meta({2, 3, 8, 8}));
  CHECK_NOTHROW(verify(step.forward));
  CHECK_NOTHROW(verify(step.joint));
  CHECK(named(step.forward, "conv2d").module() == "0");
  CHECK(named(step.forward, "addmm").module() == "5");
  CHECK(named(step.forward, "_0_weight").role() == Role::Parameter);

  const AnyNode backward = named(step.joint, "convolution_backward");
  CHECK(backward.phase() == Phase::Backward);
  CHECK(backward.origin() == named(step.forward, "conv2d").id());
  CHECK_FALSE(backward.output(0).defined());  // the input needs no gradient
  CHECK(named(step.joint, "threshold_backward").origin() == named(step.forward, "relu").id());
  CHECK(step.joint.results().size() == 1 + 6);

  // The captured forward graph is a program in its own right.
  CHECK(profile(step.forward).flops == summarize(step).flops);
  CHECK(profile(step.forward).memory.saved_bytes == summarize(step).memory.saved_bytes);
  CHECK(total_cost(step.forward).flops == summarize(step).flops.forward);
}

TEST_CASE("a real module is untouched") {
  nn::Sequential model = small_cnn();
  model->forward(torch::randn({2, 3, 8, 8})).sum().backward();
  model->parameters().back().mutable_grad().reset();
  const auto before = snapshot(*model);

  SECTION("by a trace") { CHECK(profile(model, meta({2, 3, 8, 8})).parameters == 112 + 8 + 725); }
  SECTION("by a trace that throws halfway") {
    CHECK_THROWS_WITH(profile(model, meta({2, 3, 9, 9})), says("5 (addmm): cannot multiply float32[2, 196]"));
  }
  SECTION("by a callable that throws an error of its own") {
    const auto failing = [&](const at::Tensor& x) -> at::Tensor {
      model->forward(x).sum().backward();
      throw std::out_of_range("mine");
    };
    CHECK_THROWS_AS(profile(failing, meta({2, 3, 8, 8})), std::out_of_range);
  }
  CHECK(same(before, snapshot(*model)));
  CHECK_FALSE(detail::is_dataless(torch::ones({2})));
}

TEST_CASE("what gets past the dispatcher is undone") {
  Harness model;
  const auto before = snapshot(model);
  SECTION("a conversion of the module") {
    model.body = [](Harness& self, const at::Tensor& x) {
      self.to(at::kDouble);
      return x * self.scale;
    };
    CHECK(profile(model, meta({4})).outputs[0].dtype == DType::Float64);
  }
  SECTION("a custom function's gradient") {
    model.body = [](Harness& self, const at::Tensor& x) { return x * Square::apply(self.scale); };
    CHECK(Liveness(capture_step(model, meta({4})).joint).total_bytes(MemoryKind::Gradient) == 16);
  }
  CHECK(same(before, snapshot(model)));
}

TEST_CASE("saved bytes are the storages that autograd keeps") {
  const at::Tensor w = weight({10, 10});
  const auto saved = [&](auto tail) {
    return profile([&](const at::Tensor& x) { return tail(x.mm(w)); }, meta({5, 10})).memory.saved_bytes;
  };
  CHECK(saved([](const at::Tensor& y) { return y + 1; }) == 0);
  CHECK(saved([](const at::Tensor& y) { return y.relu(); }) == 200);
  CHECK(saved([](const at::Tensor& y) { return y.relu_().sin(); }) == 200);
  CHECK(saved([](const at::Tensor& y) { return y.sin().exp(); }) == 400);
  CHECK(saved([](at::Tensor y) { return at::silu_(y); }) == 200);        // a copy of its input
  CHECK(saved([](const at::Tensor& y) { return y[0] * y[1]; }) == 200);  // the base of both views, once
  CHECK(saved([](const at::Tensor& y) { return Square::apply(y); }) == 200);
  CHECK(saved([](const at::Tensor& y) { return y + y.sin().exp().detach(); }) == 400);  // a dropped branch counts
}

TEST_CASE("a callable's values are freed when its code frees them") {
  const auto held = [](const at::Tensor& x) {
    const at::Tensor first = x + 1;
    const at::Tensor second = first + 1;
    return second + 1;
  };
  const Step step = capture_step(held, {.inference = true}, meta({100}));
  CHECK(summarize(step).memory.peak_bytes == 4 * 400);
  CHECK(profile(step.forward, {.inference = true}).memory.peak_bytes == 3 * 400);
}

TEST_CASE("a forward pass may take gradients itself") {
  const at::Tensor w = weight({4, 4});
  const auto penalty = [&](const at::Tensor& x) {
    const at::Tensor y = at::dropout(x.mm(w), 0.5, true).sum();
    return torch::autograd::grad({y}, {x}, {}, true, true)[0].square();
  };
  const Profile result = profile(penalty, weight({3, 4}));
  CHECK(result.flops == ForwardBackward{2 * (2 * 3 * 4 * 4), 2 * 3 * 4 * 4});
  CHECK(result.uncounted_ops.empty());
}

TEST_CASE("frozen and unread parameters, and shared storage") {
  nn::Sequential model(nn::Linear(7, 5), nn::Linear(5, 3));
  for (at::Tensor& parameter : model[0]->parameters()) parameter.set_requires_grad(false);
  model->register_parameter("spare", torch::ones({11}));
  const Profile result = profile(model, meta({2, 7}));
  CHECK(result.parameters == 40 + 18);
  CHECK(result.flops == ForwardBackward{(2 * 2 * 7 * 5) + (2 * 2 * 5 * 3), 2 * 2 * 5 * 3});
  REQUIRE(result.unread_parameters.size() == 1);
  CHECK(result.unread_parameters[0].name == "spare");

  const at::Tensor flat = torch::ones({12});
  const at::Tensor head = flat.slice(0, 0, 4).detach().requires_grad_();
  const at::Tensor tail = flat.slice(0, 4, 8).detach().requires_grad_();
  const Profile views = profile([&] { return head * tail * head; });
  CHECK(views.parameters == 8);
  CHECK(views.memory.at_peak.parameters == 48);
}

TEST_CASE("arguments and results may be nested, optional or plain") {
  const auto model = [](const std::vector<at::Tensor>& xs, const std::optional<at::Tensor>& mask, Int repeats) {
    return std::tuple(std::map<std::string, at::Tensor>{{"joined", at::cat(xs)}}, std::vector{xs[0].repeat({repeats})},
                      mask, 7);
  };
  const Profile result = profile(model, std::vector{meta({2}), meta({3})}, std::optional(torch::ones({9})), 4);
  CHECK(result.inputs.size() == 3);
  CHECK(detail::join(result.outputs) == "float32[5], float32[8], float32[9]");
}

TEST_CASE("inference saves nothing, and training works under the caller's NoGradGuard") {
  const torch::NoGradGuard no_grad;
  CHECK(profile(small_cnn(), meta({2, 3, 8, 8})).flops.backward > 0);
  const Profile result = profile(small_cnn(), {.inference = true}, meta({2, 3, 8, 8}));
  CHECK(result.flops.backward == 0);
  CHECK(result.memory.saved_bytes == 0);
  CHECK_FALSE(at::GradMode::is_enabled());
  CHECK(profile([](const at::Tensor& x) { return at::max_pool1d(x, 2); }, meta({1, 2, 8})).outputs[0].sizes ==
        Dims{1, 2, 4});
}

TEST_CASE("ops outside the set") {
  SECTION("one that calls others costs what they do") {
    const Profile result =
        profile([](const at::Tensor& x) { return at::einsum("ij,kj->ik", {x, x}).diagonal(); }, meta({3, 5}));
    CHECK(result.flops.forward == 2 * 3 * 3 * 5);
    CHECK(result.uncounted_ops.empty());
  }
  SECTION("one with a meta kernel has results, and an unknown cost") {
    const Profile result = profile([](const at::Tensor& x) { return at::special_airy_ai(x); }, meta({3, 5}));
    CHECK(result.outputs[0].sizes == Dims{3, 5});
    CHECK(result.uncounted_ops == std::vector<std::string>{"special_airy_ai"});
  }
  SECTION("one with neither is refused until the user gives it a rule") {
    CHECK_THROWS_WITH(profile(gram, meta({3, 5}), 2), says("metafx_test::gram has no shape rule"));
    CHECK(profile<OpSet<testing::Gram>>(gram, meta({3, 5}), 2).flops.forward == 2 * 2 * 3 * 3 * 5);
  }
}

TEST_CASE("data cannot be read") {
  const auto branching = [](const at::Tensor& x) { return x.sum().item<float>() > 0 ? x : -x; };
  CHECK_THROWS_WITH(profile(branching, meta({3})), says("needs the data of a tensor") && says("torch::where"));

  const auto model = without_data<nn::Linear>(3, 4);
  CHECK(detail::is_dataless(model->weight));
  CHECK_THROWS_WITH(model->weight + 1, says("a tensor without data"));
}

TEST_CASE("a model can be built and converted without data") {
  const auto build = [] {
    const NoDataGuard no_data;
    nn::Transformer model(nn::TransformerOptions(4096, 32, 2, 2));
    model->to(at::kBFloat16);
    return model;
  };
  const Profile result = profile(build(), meta({5, 1, 4096}, DType::BFloat16), meta({3, 1, 4096}, DType::BFloat16));
  CHECK(result.parameters > 400'000'000);
  CHECK(result.parameters * 2 == result.memory.at_peak.parameters);
}

TEST_CASE("a graph built by hand runs on real tensors") {
  Graph graph;
  const Value x = graph.placeholder("x", meta({2, 3}));
  const Value halved = graph.call_function(ops::Div{.rounding_mode = "floor"}, {x, 2});
  const Value raised =
      graph.call_function(ops::Pow{}, {2, graph.call_function(ops::Sum{.dim = Dims{1}, .keepdim = true}, {halved})});
  graph.output({graph.call_function(ops::Mul{},
                                    {graph.call_function(ops::Squeeze{}, {raised}), graph.get_attr("w", meta({2}))})});

  Interpreter interpreter{AtenDomain([](AnyNode) { return torch::tensor({1.0F, 10.0F}); })};
  const auto results = interpreter.run(graph, std::vector<c10::IValue>{torch::arange(6.0).view({2, 3})});
  CHECK(results.at(0).toTensor().equal(torch::tensor({2.0F, 320.0F})));
}

}  // namespace
}  // namespace metafx
