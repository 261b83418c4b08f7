// The time that each planner takes to halve the activations of ever deeper residual networks.

#include <metafx/libtorch/module/plan.hpp>
#include <metafx/libtorch/profile.hpp>
#include <metafx/trace/trace.hpp>

#include "timing.hpp"

namespace {

using namespace metafx;

Graph<> residual_network(int blocks) {
  return trace([blocks](auto& t) {
    auto x = t.input("x", {4096, 64});
    for (int block = 0; block < blocks; ++block) {
      x = x + sigmoid(gelu(linear(x, t.parameter(metafx::detail::concat("weight_", block), {64, 64}))));
    }
    return x;
  });
}

void time_planners(int blocks) {
  const Graph graph = residual_network(blocks);
  const MemoryProfile memory = profile(graph).memory;
  const auto time = [&](const auto& planner) {
    const auto plan = [&] { return make_plan(graph, memory.peak_bytes - (memory.saved_bytes / 2), {}, planner); };
    bench::report(metafx::detail::concat(planner.name, '_', blocks), bench::seconds_of(plan));
  };
  time(MinCut());
  time(Rotor());
  time(Chen());
}

}  // namespace

int main() {
  try {
    for (const int blocks : {10, 100, 1000}) time_planners(blocks);
  } catch (const std::exception& error) {
    std::cerr << "planner_growth: " << error.what() << '\n';
    return 1;
  }
}
