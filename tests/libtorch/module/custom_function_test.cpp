#include <torch/torch.h>

#include <functional>
#include <metafx/libtorch.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "checks.hpp"
#include "graphs.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/plans.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

using torch::autograd::AutogradContext;
using Gradients = torch::autograd::variable_list;

// It never reads its first input.
struct StraightThrough : torch::autograd::Function<StraightThrough> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& /*soft*/, const at::Tensor& hard) {
    return hard;
  }
  static Gradients backward(AutogradContext* /*context*/, const Gradients& given) { return {given[0], {}}; }
};

struct ReverseGradient : torch::autograd::Function<ReverseGradient> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, double scale) {
    context->saved_data["scale"] = scale;
    return x.view_as(x);
  }
  static Gradients backward(AutogradContext* context, const Gradients& given) {
    const at::Tensor flat = given[0].contiguous().view({-1});
    return {(flat * -context->saved_data["scale"].toDouble()).view_as(given[0]), {}};
  }
};

// It saves an input, a weight, a temporary and a result, and has a result without a gradient.
struct GatedProduct : torch::autograd::Function<GatedProduct> {
  static Gradients forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight) {
    const at::Tensor gate = x.to(at::kFloat).sigmoid();
    const at::Tensor grown = x.exp();
    const at::Tensor largest = x.argmax(1, true);
    context->save_for_backward({x, weight, gate, grown});
    context->mark_non_differentiable({largest});
    return {largest, (x * gate).mm(weight.t()), grown};
  }
  static Gradients backward(AutogradContext* context, const Gradients& given) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor of_x = (given[1].mm(saved[1]) * saved[2] * torch::tensor(3.0F)) + (given[2] * saved[3]);
    return {context->needs_input_grad(0) ? of_x : at::Tensor(),
            context->needs_input_grad(1) ? given[1].t().mm(saved[0]) : at::Tensor()};
  }
};

struct ClampInPlace : torch::autograd::Function<ClampInPlace> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    context->mark_dirty({x});
    return x.clamp_(-0.1, 0.1);
  }
  static Gradients backward(AutogradContext* /*context*/, const Gradients& given) {
    return {given[0].view({-1, 4}) * 2};
  }
};

struct ClipByNorm : torch::autograd::Function<ClipByNorm> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& x) { return x.clone(); }
  static Gradients backward(AutogradContext* /*context*/, const Gradients& given) {
    return {given[0] / given[0].norm().item<double>()};
  }
};

using WithFunction = testing::Around<nn::Linear>;

at::Tensor gated(nn::Linear& fc, const at::Tensor& x) {
  const at::Tensor hidden = fc(x);
  const Gradients results = GatedProduct::apply(hidden, fc->weight);
  return (results[1] * results[0]) + results[2] + hidden;
}

std::shared_ptr<WithFunction> with_function(WithFunction::Body body) {
  return std::make_shared<WithFunction>("fc", nn::Linear(4, 4), std::move(body));
}

TEST_CASE("a traced module trains through custom functions, with the model's gradients") {
  const std::vector<WithFunction::Body> bodies{
      gated,
      [](nn::Linear& fc, const at::Tensor& x) { return StraightThrough::apply(fc(x) * 2, x.round()).sin(); },
      [](nn::Linear& fc, const at::Tensor& x) { return fc(ReverseGradient::apply(fc(x), 0.5).t().sin().t()); },
      [](nn::Linear& fc, const at::Tensor& x) {
        return ReverseGradient::apply(ReverseGradient::apply(fc(x), 2.0), 3.0);
      },
      [](nn::Linear& fc, const at::Tensor& x) { return fc(ClampInPlace::apply(fc(x) + 0).mul_(3)); },
      [](nn::Linear& fc, const at::Tensor& x) {
        return x.mm(StraightThrough::apply(fc->weight, fc->weight.detach().sign()));
      },
      [](nn::Linear& fc, const at::Tensor& x) {
        return checkpoint([&](const at::Tensor& y) { return gated(fc, y); }, x);
      }};
  for (std::size_t number = 0; number < bodies.size(); ++number) {
    CAPTURE(number);
    const auto model = with_function(bodies[number]);
    GraphModule gm = symbolic_trace(model, {.trace_act_ckpt = true}, meta_arg("x", {6, 4}).dynamic({0}));
    for (const at::Tensor& x : {torch::randn({6, 4}), torch::randn({3, 4})}) {
      CHECK(testing::same(testing::outcome(*model, [&] { return gm(x); }),
                          testing::outcome(*model, [&] { return model->forward(x); })));
    }
    CHECK(profile(gm).flops.backward == profile(model, meta({6, 4})).flops.backward);
  }
}

TEST_CASE("a custom function is one call, which is saved, planned and differentiated twice") {
  const auto model = with_function(gated);
  const at::Tensor x = torch::randn({64, 4});
  GraphModule gm = symbolic_trace(model, x);
  CHECK(testing::names_in(gm.graph()) == "input fc_weight fc GatedProduct mul add add_1 output");
  CHECK_THAT(gm.code(), says("metafx::with_derivative({2, 2, 3}"));

  const testing::Tensors expected = testing::outcome(*model, [&] { return model->forward(x); });
  std::ostringstream saved;
  write_json(gm.graph(), saved);
  GraphModule loaded(gm, parse_graph(saved.str()));
  CHECK(testing::same(testing::outcome(*model, [&] { return loaded(x); }), expected));

  const auto penalty = [&](const at::Tensor& output) {
    return torch::autograd::grad({output.sum()}, {model->layer->weight}, {}, true, true)[0];
  };
  CHECK(testing::same(testing::outcome(*model, [&] { return penalty(gm(x)); }),
                      testing::outcome(*model, [&] { return penalty(model->forward(x)); })));

  gm.apply_plan(testing::dropping(gm, [] { return true; }));
  CHECK(testing::same(testing::outcome(*model, [&] { return gm(x); }), expected));
}

TEST_CASE("a weight that is thawed gets its gradient through a custom function") {
  const auto model = with_function(gated);
  const at::Tensor x = torch::randn({6, 4});
  model->layer->weight.requires_grad_(false);
  GraphModule gm = symbolic_trace(model, x);
  model->layer->weight.requires_grad_(true);
  CHECK(testing::same(testing::outcome(*model, [&] { return gm(x); }),
                      testing::outcome(*model, [&] { return model->forward(x); })));
}

TEST_CASE("a backward that reads data is refused, and its graph still infers") {
  const auto model = with_function([](nn::Linear& fc, const at::Tensor& x) { return ClipByNorm::apply(fc(x)).sin(); });
  const at::Tensor x = torch::randn({6, 4});
  GraphModule gm = symbolic_trace(model, x);
  CHECK_THROWS_WITH(gm(x), says("the backward of ClipByNorm cannot be traced") && says("needs the data"));
  const torch::NoGradGuard no_grad;
  CHECK(gm(x).equal(model->forward(x)));
}

}  // namespace
}  // namespace metafx
