// Tells whether a whole training loop for a 7B model fits an H100, in no memory and with no GPU.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

#include "models/llama.hpp"

int main() {
  const auto train = [](metafx::Simulation& simulation) {
    models::Llama model;
    model->to(torch::kCUDA, torch::kBFloat16);
    simulation.name(model);
    torch::optim::AdamW optimizer(model->parameters());
    for (int step = 0; step < 1000; ++step) {
      const torch::Tensor ids = torch::randint(32000, {1, 2048}).to(torch::kCUDA);
      const torch::Tensor loss = torch::nn::functional::cross_entropy(model(ids).flatten(0, 1), ids.flatten());
      loss.backward();
      torch::nn::utils::clip_grad_norm_(model->parameters(), 1.0);
      optimizer.step();
      optimizer.zero_grad();
    }
  };
  std::cout << metafx::simulate(train, {.device = metafx::H100{}, .steps = 2});
}
