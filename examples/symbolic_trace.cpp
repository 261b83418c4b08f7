// Traces a module into a GraphModule, and runs that at another batch size.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

namespace {

struct Classifier : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(conv(x).relu().view({x.size(0), -1})) * temperature; }

  torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(3, 4, 3));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4 * 6 * 6, 10));
  torch::Tensor temperature = register_parameter("temperature", torch::ones({1}));
};

}  // namespace

int main() {
  Classifier model;
  auto gm = metafx::symbolic_trace(model, metafx::meta_arg("x", {2, 3, 8, 8}).dynamic({0}));
  gm.graph().print_tabular();

  const torch::Tensor x = torch::randn({5, 3, 8, 8});
  std::cout << gm.name() << " gives the same as its source: " << std::boolalpha << gm(x).equal(model.forward(x))
            << '\n';
}
