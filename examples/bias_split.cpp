// Gives a bias an add node of its own, while tracing, and fuses it again with a pass.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

int main() {
  const torch::nn::Sequential model(torch::nn::Conv2d(3, 6, 2), torch::nn::ReLU());
  auto gm = metafx::symbolic_trace(model, {.bias_addition_split = true}, metafx::meta_arg("x", {4, 3, 64, 64}));
  gm.graph().print_tabular();

  gm.apply_pass(metafx::fuse_bias);
  std::cout << '\n' << gm.code();
}
