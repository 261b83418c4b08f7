#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <metafx/step.hpp>
#include <metafx/step/schedule.hpp>
#include <vector>

#include "checks.hpp"

namespace metafx::schedule_test {
namespace {

using Catch::Matchers::WithinAbs;

// The host takes a second for each kernel.
StepOptions slow_host() {
  StepOptions options{.device = H100{}};
  options.device.kernels.issue_seconds = 1;
  options.device.kernels.launch_seconds = 0.25;
  return options;
}

// A chain of kernels with these times, of which the host waits for those at `waits`.
StepTime time_of(const std::vector<double>& seconds, const std::vector<std::size_t>& waits = {},
                 const StepOptions& options = slow_host(), Phase phase = Phase::Forward) {
  Graph graph;
  std::vector<Value> values{graph.placeholder("x", meta({4}))};
  while (values.size() <= seconds.size())
    values.push_back(graph.call_function(ops::Neg{}, {values.back()}, {.phase = phase}));
  for (const std::size_t kernel : waits) graph.annotations().waits.push_back(values[kernel + 1].node);
  auto next = seconds.begin();
  return detail::schedule_of(graph, options, [&](AnyNode, MetaTensors) { return *next++; }).run();
}

TEST_CASE("a step takes as long as the slower of host and GPU") {
  CHECK(time_of({3, 3, 3}).total == 9);
  CHECK_FALSE(time_of({3, 3, 3}).is_bound_by_host());
  CHECK(time_of({0.5, 0.5, 0.5}).total == 3);
  CHECK(time_of({0.5, 0.5, 0.5}).idle == 1.5);
  CHECK(time_of({0.5, 0.5, 0.5}).is_bound_by_host());
  // The host gets ahead during the last kernel of the step before.
  CHECK(time_of({0.5, 0.5, 9}).total == 10);
}

TEST_CASE("a synchronisation takes the host's lead away") {
  CHECK(time_of({0.5, 0.5, 9}, {2}).total == 3 + 9);
  CHECK(time_of({9, 0.5, 0.5}, {2}).total == 1 + 10);
}

TEST_CASE("the host can be only a queue's length ahead") {
  std::vector<double> seconds(3000, 0.5);
  seconds.front() = 10'000;
  // The lead of 1,024 kernels is used up after twice as many.
  CHECK_THAT(time_of(seconds).idle, WithinAbs((3000 - 2048) * 0.5, 2));
}

TEST_CASE("an update of all tensors at once is not launched for each") {
  StepOptions options = slow_host();
  const std::vector<double> seconds(10, 0.5);
  CHECK(time_of(seconds, {}, options, Phase::Optimizer).optimizer == 10);
  options.foreach = true;
  CHECK_THAT(time_of(seconds, {}, options, Phase::Optimizer).optimizer, WithinAbs(2.5, 1e-5));
}

TEST_CASE("on the CPU a step pays for a share of the pages by which it makes the heap grow") {
  StepOptions options;
  options.device.kernels.fresh_byte_seconds = 3;
  // Two results of 16 bytes are alive at once.
  CHECK_THAT(time_of({1, 1, 1, 1}, {}, options).total, WithinAbs(4 + 32, 1e-9));
}

TEST_CASE("throughput counts the tokens of every accumulated batch") {
  Profile profile;
  profile.options.accumulation = 3;
  profile.inputs = {{"ids", meta({4, 100}, DType::Int64)}};
  profile.time = {.total = 2, .at_peak_rate = 0.5};
  CHECK(throughput_of(profile).tokens_per_second == 600);
  CHECK(throughput_of(profile).samples_per_second == 6);
  CHECK(throughput_of(profile).share_of_peak_flops == 0.25);
  profile.inputs = {{"features", meta({4, 100})}};
  CHECK_FALSE(throughput_of(profile).tokens_per_second.has_value());
}

}  // namespace
}  // namespace metafx::schedule_test
