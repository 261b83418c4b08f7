// Tells the FLOPs and memory of each node.

#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

int main() {
  auto gm = metafx::symbolic_trace(torch::nn::Linear(4, 16));
  const metafx::MetaInfo info = metafx::MetaInfoProp(gm).run(torch::ones({2, 4}));

  for (const auto& node : gm.graph().nodes()) {
    const metafx::NodeInfo& facts = info[node];
    std::cout << node.name() << ' ' << facts.tensor_meta[0].shape << ": " << facts.fwd_flop << " + " << facts.bwd_flop
              << " FLOPs, " << facts.node_size() << " bytes\n";
  }
}
