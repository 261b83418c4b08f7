#include <algorithm>
#include <cstddef>
#include <metafx/plan/planners/min_cut.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <metafx/step.hpp>
#include <random>
#include <vector>

#include "checks.hpp"
#include "random_steps.hpp"

namespace metafx {
namespace {

using detail::Activations;
using detail::Choice;

TEST_CASE("the simulator finds the peak that liveness finds in the rewritten graph") {
  int lowered = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    testing::RandomStep step(seed, 25);
    const Activations activations(step.joint);
    detail::Simulator simulator(activations, {});
    Choice dropped;
    for (const detail::Activation& activation : activations.all()) {
      dropped.push_back(activation.is_replayable && step.below(4) <= seed % 4 ? 1 : 0);
    }
    const AnyGraph rewritten = detail::Rematerializer(activations, dropped).rewrite();
    verify(rewritten);
    const Int peak = Liveness(rewritten).peak_bytes();
    CHECK(simulator.run(dropped).peak == peak);
    CHECK(simulator.floor() <= peak);
    lowered += int{peak < Liveness(step.joint).peak_bytes()};
  }
  CHECK(lowered > 30);
}

TEST_CASE("a result is not made again from a tensor that has changed since") {
  Graph joint;
  const NodeOptions forward{.origin = NodeId{0}};
  const Value x = joint.placeholder("x", meta({4}));
  const Value hidden = joint.call_function(ops::Exp{}, {x}, forward);
  const Value early = joint.call_function(ops::Sin{}, {hidden}, forward);
  joint.call_function(ops::InPlace<ops::Add>{}, {joint.call_function(ops::Alias{}, {hidden}, forward), early}, forward);
  const Value late = joint.call_function(ops::Cos{}, {hidden}, forward);
  const Value mystery{joint.add(CallFunction{}, Opaque{"mine::op"}, {}, std::vector{meta({4})}, forward)};
  joint.output({});
  const Activations activations(joint);
  CHECK(activations[activations.number_of(hidden)].kernels.size() == 2);
  CHECK(activations[activations.number_of(hidden)].is_replayable);
  CHECK(activations[activations.number_of(late)].is_replayable);
  CHECK_FALSE(activations[activations.number_of(early)].is_replayable);
  CHECK_FALSE(activations[activations.number_of(mystery)].is_replayable);
}

TEST_CASE("the flow network's cut is the smallest of all") {
  constexpr std::size_t vertices = 8;
  std::mt19937_64 engine(5);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  for (int round = 0; round < 100; ++round) {
    std::vector<std::tuple<std::size_t, std::size_t, Int>> edges;
    detail::FlowNetwork network(vertices);
    while (edges.size() < 24) {
      const auto [from, to, capacity] = edges.emplace_back(engine() % vertices, engine() % vertices, engine() % 20);
      network.connect(from, to, capacity);
    }
    const auto weight = [&](const auto& is_inside) {
      Int sum = 0;
      for (const auto& [from, to, capacity] : edges) sum += is_inside(from) && !is_inside(to) ? capacity : 0;
      return sum;
    };
    Int least = INT64_MAX;
    for (std::size_t side = 1; side < std::size_t{1} << (vertices - 1); side += 2) {
      least = std::min(least, weight([&](std::size_t vertex) { return ((side >> vertex) & 1U) != 0; }));
    }
    const std::vector<char> found = network.cut(0, vertices - 1);
    CHECK((found.front() != 0 && found.back() == 0));
    CHECK(weight([&](std::size_t vertex) { return found[vertex] != 0; }) == least);
  }
}

// Only the kernels' own search, as regions would need LibTorch.
struct ByKernel {
  static constexpr auto name = "by kernel";
  static Candidate solve(const PlanProblem& problem) { return detail::KernelSearch(problem).solve(); }
};

Plan plan_for(const testing::RandomStep& step, Int budget, const StepOptions& options = {}) {
  return make_plan(PlanProblem(step.forward, options, budget,
                               [&](const AnyGraph&, const StepOptions&) -> AnyGraph { return step.joint; }),
                   ByKernel{});
}

Int smallest_budget_bytes(const testing::RandomStep& step, const StepOptions& options = {}) {
  try {
    plan_for(step, 1, options);
  } catch (const BudgetError& error) {
    return error.smallest_budget_bytes();
  }
  return 1;
}

TEST_CASE("every budget from the smallest on has a plan that keeps to it, and none below") {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    const testing::RandomStep step(seed, 30);
    const Int unplanned = Liveness(step.joint).peak_bytes();
    const Int smallest = smallest_budget_bytes(step);
    REQUIRE(smallest < unplanned);
    CHECK_THROWS_WITH(plan_for(step, smallest - 1), says(detail::concat('(', smallest, " bytes)")));
    for (const Int budget : {smallest, (smallest + unplanned) / 2, unplanned - 1}) {
      const Plan plan = plan_for(step, budget);
      CHECK(plan.peak_bytes <= budget);
      CHECK(plan.seconds > plan.unplanned_seconds);
    }
    const Plan needless = plan_for(step, unplanned);
    CHECK(needless.recomputation == Recomputation{Checkpoints{}});
    CHECK(needless.peak_bytes == unplanned);
  }
}

TEST_CASE("on a GPU the smallest budget covers the context and the allocator's segments") {
  const testing::RandomStep step(1, 30);
  const Int smallest = smallest_budget_bytes(step, {.device = H100{}});
  const Plan plan = plan_for(step, smallest, {.device = H100{}});
  CHECK(plan.cuda.value().reserved_bytes + H100::context_bytes <= smallest);
  CHECK(smallest >= H100::context_bytes + (Int{34} << 20U));
}

TEST_CASE("the search is near the best of all choices, and spares products where any choice does") {
  double found_seconds = 0;
  double best_seconds = 0;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const testing::RandomStep step(seed, 9);
    const Int budget = (smallest_budget_bytes(step) + Liveness(step.joint).peak_bytes()) / 2;
    const PlanProblem problem(step.forward, {}, budget,
                              [&](const AnyGraph&, const StepOptions&) -> AnyGraph { return step.joint; });
    const Activations activations(step.joint);
    detail::Simulator simulator(activations, {});
    std::pair best(true, 1e9);
    for (std::size_t bits = 0; bits < std::size_t{1} << std::min<std::size_t>(activations.size(), 14); ++bits) {
      Choice dropped;
      for (const auto& activation : activations.all())
        dropped.push_back(activation.is_replayable && ((bits >> dropped.size()) & 1U) != 0 ? 1 : 0);
      if (simulator.run(dropped).peak > budget) continue;
      std::pair cost(false, 0.0);
      for (const auto& replay : simulator.order().replays()) {
        for (const NodeId kernel : activations[replay.activation].kernels) {
          cost = {cost.first || step.joint.node(kernel).is<ops::Mm>(),
                  cost.second + problem.seconds(step.joint, step.joint.node(kernel))};
        }
      }
      best = std::min(best, cost);
    }
    const Plan plan = plan_for(step, budget);
    CHECK((plan.recompute_flops == 0 || best.first));
    found_seconds += plan.seconds - plan.unplanned_seconds;
    best_seconds += std::min(best.second, plan.seconds - plan.unplanned_seconds);
  }
  CHECK(best_seconds > 0);
  CHECK(found_seconds <= 1.25 * best_seconds);
}

TEST_CASE("the largest batch is found with few questions") {
  for (const Int largest : {0, 1, 2, 7, 64, 1000}) {
    int questions = 0;
    CHECK(largest_batch([&](Int batch) { return ++questions > 0 && batch <= largest; }) == largest);
    CHECK(questions <= 21);
  }
  CHECK(largest_batch([](Int) { return true; }, 3, 10) == 10);
  CHECK(largest_batch([](Int) { return false; }, 3, 10) == 2);
}

TEST_CASE("a plan is told by module, with numbered ones together") {
  Plan plan{.name = "net",
            .planner = "min-cut",
            .budget_bytes = 8000,
            .recomputation = DroppedResults{{{}, {}}},
            .peak_bytes = 7500,
            .unplanned_peak_bytes = 9000,
            .recompute_flops = 20,
            .forward_flops = 100,
            .seconds = 1.1,
            .unplanned_seconds = 1};
  for (const char* path : {"h.0.act", "h.1.act", "h.2.act", "h.10.act", "head"})
    plan.modules.push_back({path, {"gelu"}, 100, 4, 0.02});
  const std::string text = text_of(plan);
  CHECK_THAT(text, says("h.{0..2,10}.act  gelu        400 B  16 FLOP  80.0 ms"));
  CHECK_THAT(text, says("7.50 kB, and 9.00 kB without") && says("20% of forward's") && says("10.0% more"));
}

}  // namespace
}  // namespace metafx
