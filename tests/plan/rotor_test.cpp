#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <metafx/plan/planners/chen.hpp>
#include <metafx/plan/planners/rotor_table.hpp>
#include <random>
#include <span>
#include <vector>

#include "checks.hpp"

namespace metafx {
namespace {

using detail::ChainStage;
using detail::StageRange;
using Regions = std::vector<StageRange>;

// Runs a chain with some regions as a checkpoint would, stage by stage.
class ChainRun {
 public:
  ChainRun(std::span<const ChainStage> stages, const Regions& regions) : stages_(stages), regions_(&regions) {
    run(0, stages.size() - 1, 0);
  }

  Int peak = 0;
  double seconds = 0;

 private:
  void run(std::size_t first, std::size_t last, Int held) {
    std::size_t end = first;
    for (const StageRange region : *regions_) {
      if (region.first == first && region.last < last) end = std::max(end, region.last + 1);
    }
    Int passing = 0;
    for (std::size_t stage = first; stage < std::max(end, first + 1); passing = stages_[stage++].output) {
      peak = std::max(peak, held + stages_[last].waiting + passing + stages_[stage].forward);
      if (end > first) seconds += stages_[stage].seconds;
    }
    if (end > first) {
      run(end, last, held + passing);
      run(first, end - 1, held);
    } else {
      if (first < last) run(first + 1, last, held + stages_[first].kept);
      peak = std::max(peak, held + stages_[first].backward);
    }
  }

  std::span<const ChainStage> stages_;
  const Regions* regions_;
};

// Every set of regions that nest. One that ends with its parent would free nothing.
void for_each_nesting(const Regions& open, Regions& chosen, const auto& visit) {
  if (open.empty()) return visit(chosen);
  const Regions rest(open.begin(), open.end() - 1);
  for_each_nesting(rest, chosen, visit);
  const StageRange next = open.back();
  const auto clashes = [&](StageRange other) {
    const auto [inner, outer] = std::minmax(next, other, [](StageRange a, StageRange b) { return a.last < b.last; });
    return inner.last == outer.last || (inner.last >= outer.first && inner.first < outer.first);
  };
  if (std::ranges::any_of(chosen, clashes)) return;
  chosen.push_back(next);
  for_each_nesting(rest, chosen, visit);
  chosen.pop_back();
}

TEST_CASE("Rotor matches an exhaustive search on small chains") {
  constexpr Int most_memory = 70;
  std::mt19937_64 engine(3);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  const auto up_to = [&](std::uint64_t most) { return static_cast<Int>(engine() % (most + 1)); };
  int nested = 0;
  for (int round = 0; round < 60; ++round) {
    std::vector<ChainStage> stages(detail::to_index(2 + up_to(5)));
    Regions all;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const Int output = 1 + up_to(2);
      const Int kept = output + up_to(8);
      stages[i] = {static_cast<double>(1 + up_to(9)), output, kept, kept + up_to(2), kept + up_to(4), up_to(2)};
      for (std::size_t first = 0; first <= i && i + 1 < stages.size(); ++first) all.push_back({first, i});
    }
    std::vector<double> best(most_memory + 1, std::numeric_limits<double>::infinity());
    Regions chosen;
    for_each_nesting(all, chosen, [&](const Regions& regions) {
      const ChainRun run(stages, regions);
      for (auto memory = detail::to_index(run.peak); memory < best.size(); ++memory)
        best[memory] = std::min(best[memory], run.seconds);
    });
    const detail::RotorTable table(stages, most_memory);
    for (Int memory = 0; memory <= most_memory; ++memory) {
      CAPTURE(round, memory);
      REQUIRE(table.seconds(memory) == best[detail::to_index(memory)]);
      if (std::isinf(table.seconds(memory))) continue;
      const Regions regions = table.regions(memory);
      const ChainRun run(stages, regions);
      CHECK((run.peak <= memory && run.seconds == table.seconds(memory)));
      nested += int{regions.size() > 1 && regions[1].last < regions[0].last};
    }
  }
  CHECK(nested > 10);
}

TEST_CASE("Chen's balance cuts n equal stages into segments of about the root of n") {
  const std::vector stages(65, ChainStage{.seconds = 1, .output = 10, .kept = 10});
  const double balance = detail::greedy_segments(stages, 0).balance;
  const detail::Segments segments = detail::greedy_segments(stages, balance);
  REQUIRE(segments.closed.size() == 7);
  for (const auto [first, last] : segments.closed) CHECK(last + 1 - first == 8);
  CHECK(segments.seconds == 56);
}

}  // namespace
}  // namespace metafx
