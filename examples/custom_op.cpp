// Gives an operator of our own a shape rule and a cost rule, so that it can be traced, profiled and run.

#include <torch/library.h>
#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

namespace {

TORCH_LIBRARY(mylib, library) {
  library.def("distances(Tensor points, float power=2.0) -> Tensor");
  library.impl("distances", c10::DispatchKey::CPU,
               [](const torch::Tensor& points, double power) { return torch::cdist(points, points, power); });
}

struct Distances {
  static constexpr auto name = "mylib::distances";
  static constexpr auto operands = "points";

  double power = 2;
  static constexpr auto attributes = metafx::fields(metafx::Field{"power", &Distances::power});

  static constexpr metafx::MetaTensor infer(const metafx::MetaTensor& points) {
    metafx::require(points.dim() == 2, "points must be a matrix, not ", points);
    return points.new_empty({points.size(0), points.size(0)});
  }
  static constexpr metafx::Count flops(const metafx::MetaTensor& points) {
    return metafx::Count(2) * points.size(0) * points.numel();
  }
};

}  // namespace

int main() {
  // DefaultOps::With<Distances> would have all the library's ops too.
  using Ops = metafx::OpSet<Distances, metafx::ops::Neg>;
  const auto closeness = [](const torch::Tensor& points) {
    return -metafx::call_operator("mylib::distances", "", {points, 1.0})[0];
  };

  auto gm = metafx::symbolic_trace<Ops>(closeness, metafx::meta_arg("points", {3, 3}));
  std::cout << metafx::profile(gm).flops.forward << " FLOPs, and the sum is " << gm(torch::eye(3)).sum().item<float>()
            << '\n';
}
