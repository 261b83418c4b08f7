// The C++ half of pretrained.py: infers with one exported program, trains another, and writes what came out.

#include <torch/torch.h>

#include <fstream>
#include <iostream>
#include <metafx/libtorch.hpp>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: pretrained FOLDER\n";
    return 2;
  }
  const std::filesystem::path folder = argv[1];
  const torch::Tensor input = metafx::load_sample_inputs(folder / "eval.pt2").value().at(0);
  const torch::Tensor logits = metafx::load_module(folder / "eval.pt2")(input).detach();

  auto model = metafx::load_module(folder / "train.pt2");
  torch::optim::SGD optimizer(model.parameters(), torch::optim::SGDOptions(1e-3).momentum(0.9));
  torch::manual_seed(0);
  std::vector<double> losses;
  for (int step = 0; step < 10; ++step) {
    optimizer.zero_grad();
    const torch::Tensor scores = model(input).flatten(0, -2);
    const torch::Tensor loss = torch::nn::functional::cross_entropy(scores, torch::arange(scores.size(0)));
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<double>());
  }

  const std::vector<char> pickled =
      torch::pickle_save(c10::ivalue::Tuple::create(logits, torch::tensor(losses, torch::kDouble)));
  std::ofstream(folder / "results.pt", std::ios::binary).write(pickled.data(), std::ssize(pickled));
}
