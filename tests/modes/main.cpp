// A program with an op, a pass and an observer of its own. It is built in both modes.

#include <torch/library.h>
#include <torch/torch.h>

#include <iostream>
#include <metafx/libtorch.hpp>
#include <span>

#include "files.hpp"

namespace modes {
namespace {

using namespace metafx;

struct Twice {
  static constexpr auto name = "modes::twice";
  static constexpr auto operands = "x";
  static constexpr MetaTensor infer(const MetaTensor& x) { return empty_like(x); }
  static constexpr Count flops(const MetaTensor& x) { return Count(7) * x.numel(); }
};

struct KernelCounter {
  void before(AnyNode node) { kernels += node.is_call() ? 1 : 0; }
  void after(AnyNode /*node*/, std::span<const c10::IValue> /*results*/) {}
  int kernels = 0;
};

bool gelu_to_silu(Graph<>& graph) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (node.is<ops::Gelu>()) rewriter.replace(node, [&](ProxyTracer& t) { return silu(t.proxy(node.operands()[0])); });
  }
  return rewriter.finish();
}

void report_own_op(std::ostream& out) {
  torch::Library library(torch::Library::DEF, "modes", std::nullopt, __FILE__, __LINE__);
  library.def("twice(Tensor x) -> Tensor",
              torch::dispatch(c10::DispatchKey::CPU, [](const at::Tensor& x) { return x * 2; }));
  const auto model = [](const at::Tensor& x) { return call_operator("modes::twice", "", {x}).front().sin(); };
  out << "own op: " << profile<DefaultOps::With<Twice>>(model, {.inference = true}, meta({3, 5})).flops.forward
      << " FLOPs\n";
}

void report_module(std::ostream& out) {
  torch::nn::Sequential model;
  for (int i = 0; i < 4; ++i) model->extend(*torch::nn::Sequential(torch::nn::Linear(16, 16), torch::nn::GELU()));
  const at::Tensor x = torch::ones({256, 16});
  out << profile(model, {.device = H100{}, .optimizer = Optimizer::AdamW}, x);

  GraphModule module = symbolic_trace(model, x);
  module.apply_pass(gelu_to_silu);
  out << module.code();
  const Plan plan = make_plan(module, profile(module).memory.peak_bytes / 10 * 9);
  out << plan;
  module.apply_plan(plan);
  out << "measured peak: " << run_step(module, {x}).peak_bytes << '\n';

  KernelCounter counter;
  KernelStep(module, {x}).run(counter);
  out << "observed: " << counter.kernels << " of " << summarize(capture_step(module.graph(), plan)).kernels
      << " kernels\n";
}

}  // namespace
}  // namespace modes

int main() {
  modes::report_own_op(std::cout);
  modes::report_module(std::cout);
  modes::report_files(std::cout);
}
