// An operator of our own with a derivative: two kernels, an op for each, and the formula that ties them together.

#include <torch/library.h>
#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>

namespace {

using metafx::MetaTensor;

struct Gram {
  static constexpr auto name = "gramlib::gram";
  static constexpr auto operands = "x";

  static constexpr MetaTensor infer(const MetaTensor& x) { return x.new_empty({x.size(0), x.size(0)}); }
  static constexpr metafx::Count flops(const MetaTensor& x) { return metafx::Count(2) * x.size(0) * x.numel(); }
};

struct GramBackward {
  static constexpr auto name = "gramlib::gram_backward";
  static constexpr auto operands = "gradient x";

  static constexpr MetaTensor infer(const MetaTensor& /*gradient*/, const MetaTensor& x) {
    return x.new_empty(x.sizes);
  }
  static constexpr metafx::Count flops(const MetaTensor& /*gradient*/, const MetaTensor& x) { return Gram::flops(x); }
};

torch::Tensor gram(const torch::Tensor& x) { return metafx::call_operator(Gram::name, "", {x})[0]; }

struct GramFormula : torch::autograd::Function<GramFormula> {
  static torch::Tensor forward(torch::autograd::AutogradContext* context, const torch::Tensor& x) {
    context->save_for_backward({x});
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return gram(x);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    return metafx::call_operator(GramBackward::name, "", {gradients[0], context->get_saved_variables()[0]});
  }
};

TORCH_LIBRARY(gramlib, library) {
  library.def("gram(Tensor x) -> Tensor");
  library.def("gram_backward(Tensor gradient, Tensor x) -> Tensor");
  library.impl("gram", c10::DispatchKey::CPU, [](const torch::Tensor& x) { return x.mm(x.t()); });
  library.impl("gram_backward", c10::DispatchKey::CPU,
               [](const torch::Tensor& gradient, const torch::Tensor& x) { return (gradient + gradient.t()).mm(x); });
  library.impl("gram", c10::DispatchKey::Autograd, [](const torch::Tensor& x) { return GramFormula::apply(x); });
}

}  // namespace

int main() {
  const torch::Tensor x = torch::ones({4, 10}, torch::requires_grad());
  metafx::check_op(Gram{}, x);
  metafx::check_op(GramBackward{}, torch::randn({4, 4}), x);

  auto gm = metafx::symbolic_trace<metafx::DefaultOps::With<Gram, GramBackward>>(gram, x);
  const metafx::Profile profile = metafx::profile(gm);
  gm(x).sum().backward();
  std::cout << profile.flops.forward << " FLOPs forward and " << profile.flops.backward
            << " backward, and a gradient of " << x.grad().mean().item<float>() << '\n';
}
