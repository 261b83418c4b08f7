// Plans a .pt2 file with each planner for three budgets, runs the plans, and prints a line of JSON for each.
// planning.py makes a table of them.

#include <torch/utils.h>

#include <algorithm>
#include <exception>
#include <iostream>
#include <metafx/libtorch.hpp>
#include <span>
#include <string>
#include <vector>

namespace {

using metafx::Int;
using Tensors = std::vector<torch::Tensor>;

struct Outcome {
  Int peak_bytes;
  Int allocated_bytes;
  // The gradients, and the buffers after the step.
  Tensors state;
};

Outcome step(metafx::GraphModule<>& module, const torch::Tensor& input) {
  Tensors before;
  for (const torch::Tensor& buffer : module.buffers()) before.push_back(buffer.clone());
  torch::manual_seed(1);
  const metafx::Measurement measured = metafx::run_step(module, {input});
  Outcome outcome{measured.peak_bytes, measured.allocated_bytes.value(), {}};
  for (const torch::Tensor& parameter : module.parameters()) {
    if (parameter.grad().defined()) outcome.state.push_back(parameter.grad());
  }
  for (auto old = before.begin(); const torch::Tensor& buffer : module.buffers()) {
    outcome.state.push_back(buffer.clone());
    buffer.copy_(*old++);
  }
  return outcome;
}

void run(const std::string& file) {
  metafx::GraphModule module = metafx::load_module(file, {.seed = 0});
  const metafx::Profile unplanned = metafx::profile(module);
  const metafx::MetaTensor& wanted = unplanned.inputs.at(0).tensor;
  const std::vector sizes(wanted.sizes.begin(), wanted.sizes.end());
  const torch::Tensor input = wanted.dtype == metafx::DType::Int64 ? torch::randint(1000, sizes) : torch::randn(sizes);
  const Outcome expected = step(module, input);
  const Int state = 2 * unplanned.memory.at_peak.parameters;

  for (const Int percent : {75, 50, 35}) {
    const Int budget = state + ((unplanned.memory.peak_bytes - state) * percent / 100);
    const auto report = [&](const auto& planner) {
      std::cout << R"({"percent": )" << percent << R"(, "budget": )" << budget << R"(, "planner": ")" << planner.name
                << '"';
      try {
        const metafx::Plan plan = metafx::make_plan(module, budget, {}, planner);
        module.apply_plan(plan);
        const Outcome outcome = step(module, input);
        const bool is_same = std::ranges::equal(outcome.state, expected.state, &torch::Tensor::equal);
        std::cout << R"(, "planned": )" << plan.peak_bytes << R"(, "measured": )" << outcome.peak_bytes
                  << R"(, "allocated": )" << outcome.allocated_bytes << R"(, "same": )" << std::boolalpha << is_same
                  << R"(, "flops": )" << plan.recompute_flops << R"(, "forward": )" << plan.forward_flops
                  << R"(, "time": )" << plan.seconds / plan.unplanned_seconds;
      } catch (const metafx::BudgetError& error) {
        std::cout << R"(, "smallest": )" << error.smallest_budget_bytes();
      }
      std::cout << "}\n" << std::flush;
    };
    report(metafx::MinCut{});
    report(metafx::Rotor{});
    report(metafx::Chen{});
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  try {
    metafx::require<metafx::Error>(arguments.size() == 2, "usage: planned FILE");
    run(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
