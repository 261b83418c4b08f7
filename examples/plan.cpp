// Trains a GPT-2 in a quarter less memory than it would need.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

#include "models/gpt2.hpp"

int main() {
  const models::Gpt2 model(models::Gpt2Config{.vocabulary = 500, .context = 64, .width = 64, .layers = 4, .heads = 4});
  const torch::Tensor ids = torch::randint(500, {16, 64});
  metafx::GraphModule module = metafx::symbolic_trace(model, ids);

  const metafx::StepOptions step{.loss = metafx::Loss::CrossEntropy, .optimizer = metafx::Optimizer::AdamW};
  const metafx::Plan plan = metafx::make_plan(module, metafx::parse_bytes("30MB"), step);
  std::cout << plan;
  module.apply_plan(plan);

  torch::optim::AdamW optimizer(module.parameters());
  for (int i = 0; i < 3; ++i) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::nn::functional::cross_entropy(module(ids).flatten(0, 1), ids.flatten());
    loss.backward();
    optimizer.step();
    std::cout << "loss " << loss.item<double>() << '\n';
  }
}
