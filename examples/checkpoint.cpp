// Trades FLOPs for memory with metafx::checkpoint, and profiles both ways.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

namespace {

struct Residuals : torch::nn::Module {
  torch::Tensor forward(torch::Tensor x) const {
    for (int i = 0; i < 8; ++i) x = x + metafx::checkpoint(block, x);
    return x;
  }

  torch::nn::Sequential block = register_module(
      "block", torch::nn::Sequential(torch::nn::Linear(64, 256), torch::nn::GELU(), torch::nn::Linear(256, 64)));
};

}  // namespace

int main() {
  Residuals model;
  const torch::Tensor x = torch::randn({1000, 64});
  model.forward(x).sum().backward();

  for (const bool with_regions : {false, true}) {
    const metafx::Profile profile = metafx::profile(metafx::symbolic_trace(model, {.trace_act_ckpt = with_regions}, x));
    std::cout << metafx::format_bytes(profile.memory.saved_bytes) << " saved, "
              << metafx::format_flops(profile.recompute_flops) << " recomputed\n";
  }
}
