#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

int main() {
  namespace nn = torch::nn;
  nn::Sequential model(nn::Linear(1024, 4096), nn::GELU(), nn::Linear(4096, 1024));  // any module
  std::cout << metafx::profile(model, metafx::meta({64, 512, 1024}));
}
