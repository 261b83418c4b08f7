// Prints a module or, with PROFILE_HEADER defined, its profile.

#include <torch/torch.h>

#include <iostream>
#ifdef PROFILE_HEADER
#include PROFILE_HEADER
#endif

int main() {
  namespace nn = torch::nn;
  nn::Sequential model(nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Flatten(), nn::Linear(8 * 6 * 6, 10));
#ifdef PROFILE_HEADER
  std::cout << metafx::profile(model, metafx::meta({4, 3, 8, 8}));
#else
  std::cout << model->forward(torch::ones({4, 3, 8, 8})).sizes() << '\n';
#endif
}
