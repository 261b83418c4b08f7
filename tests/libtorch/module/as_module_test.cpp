#include <torch/torch.h>

#include <memory>
#include <metafx/libtorch.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

nn::Sequential normed_convolution() {
  return nn::Sequential(nn::Conv2d(3, 3, 1), nn::BatchNorm2d(3), nn::ReLU(nn::ReLUOptions(true)), nn::Dropout(0.3));
}

std::size_t calls_of(const GraphModule<>& gm, const std::string& op) {
  return detail::to_index(
      std::ranges::count_if(gm.graph().nodes(), [&](AnyNode node) { return node.op().name() == op; }));
}

struct HoldsGraph : nn::Cloneable<HoldsGraph> {
  HoldsGraph() { HoldsGraph::reset(); }
  void reset() override {
    graph = register_module("graph", std::make_shared<GraphModule<>>(symbolic_trace(nn::Linear(2, 2), meta({1, 2}))));
  }

  std::shared_ptr<GraphModule<>> graph;
};

TEST_CASE("a GraphModule is a layer of a Sequential, and an AnyModule") {
  nn::Sequential first = normed_convolution();
  nn::Sequential second = normed_convolution();
  const at::Tensor x = torch::randn({2, 3, 4, 4});
  GraphModule<> traced = symbolic_trace(first, x);
  nn::Sequential both(traced, nn::Tanh(), symbolic_trace(second, x));
  for (const bool trains : {true, false}) {
    both->train(trains);
    CHECK(testing::same(testing::outcome(*both, [&] { return both->forward(x); }),
                        testing::outcome(*both, [&] { return second->forward(first->forward(x).tanh()); })));
  }
  CHECK(both->at<GraphModule<>>(0).graph().size() == both->ptr<GraphModule<>>(2)->graph().size());
  CHECK(profile(both, x).flops.forward == 2 * profile(first, x).flops.forward);

  const auto swap = [](const at::Tensor& a, const at::Tensor& b) { return std::tuple(-b, a.sin()); };
  nn::AnyModule any = symbolic_trace<OpSet<ops::Neg, ops::Sin>>(swap, x, x).any_module();
  CHECK(testing::same(any.forward<std::vector<at::Tensor>>(x, x * 2), {x * -2, x.sin()}));
}

TEST_CASE("a clone has its own tensors and mode, at every size") {
  nn::Sequential model = normed_convolution();
  GraphModule gm = symbolic_trace(model, meta_arg("x", {2, 3, 4, 4}).dynamic({0}));
  const auto clone = std::dynamic_pointer_cast<GraphModule<>>(gm.clone());
  nn::Sequential twin(std::dynamic_pointer_cast<nn::SequentialImpl>(model->clone()));
  for (const at::Tensor& weight : model->parameters()) weight.detach().zero_();

  const at::Tensor x = torch::randn({5, 3, 4, 4});
  for (const bool trains : {true, false}) {
    clone->train(trains);
    twin->train(trains);
    CHECK(testing::same(testing::outcome(*clone, [&] { return clone->forward(x); }),
                        testing::outcome(*twin, [&] { return twin->forward(x); })));
    CHECK(model->is_training());
  }

  std::stringstream file;
  torch::save(nn::Sequential(*clone)->clone(), file);
  nn::Sequential restored(gm);
  torch::load(restored, file);
  CHECK(testing::same(model->parameters(), twin->parameters()));

  const HoldsGraph parent;
  const auto copy = std::dynamic_pointer_cast<HoldsGraph>(parent.clone());
  CHECK(copy->graph->forward(torch::ones({1, 2})).equal(parent.graph->forward(torch::ones({1, 2}))));
  CHECK_FALSE(copy->parameters()[0].is_alias_of(parent.parameters()[0]));
}

TEST_CASE("passes follow a module into each mode, also in a copy, and fold the weights of the time") {
  nn::Sequential model = normed_convolution();
  const at::Tensor x = torch::randn({4, 3, 4, 4});
  auto original = std::make_unique<GraphModule<>>(symbolic_trace(model, x));
  const auto use_clamp =
      rule(pattern<ops::InPlace<ops::Relu>>(capture("x")), [](const Match& m) { return clamp_min(m["x"], 0); });
  CHECK(original->apply_pass(pipeline(use_clamp, fold_batch_norm(*original))));
  GraphModule gm = *original;
  original.reset();

  torch::optim::SGD optimizer(gm.parameters(), 0.5);
  const std::size_t buffers = gm.buffers().size();
  for (int epoch = 0; epoch < 3; ++epoch) {
    gm.train();
    CHECK((calls_of(gm, "batch_norm") == 1 && calls_of(gm, "clamp_min") == 1 && gm.buffers().size() == buffers));
    optimizer.zero_grad();
    gm(x).square().mean().backward();
    optimizer.step();
    gm.eval();
    CHECK((calls_of(gm, "batch_norm") == 0 && calls_of(gm, "clamp_min") == 1));
    CHECK(testing::close({gm(x)}, {model->forward(x)}));
  }
  CHECK(summarize(capture_step(gm, {.inference = true})).kernels == 2);
  CHECK(capture_step(gm, meta({4, 3, 4, 4})).forward.size() == gm.graph().size());
}

}  // namespace
}  // namespace metafx
