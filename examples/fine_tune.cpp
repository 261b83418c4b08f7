// Trains an exported classifier on its own sample inputs, and saves the weights.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: fine_tune CLASSIFIER.pt2 WEIGHTS.pt\n";
    return 2;
  }
  auto model = metafx::load_module(argv[1]);
  const torch::Tensor images = metafx::load_sample_inputs(argv[1]).value().at(0);
  const torch::Tensor labels = torch::arange(images.size(0));

  torch::optim::Adam optimizer(model.parameters(), 0.05);
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::nn::functional::cross_entropy(model(images), labels);
    loss.backward();
    optimizer.step();
    std::cout << "loss " << loss.item<float>() << '\n';
  }
  torch::save(model, argv[2]);
}
