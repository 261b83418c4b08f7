#include <functional>
#include <metafx/step.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "checks.hpp"
#include "clocks.hpp"
#include "graphs.hpp"

namespace metafx {
namespace {

// Like a GPU's, it must not be read while the run goes on.
struct LoggingClock : testing::TickingClock<> {
  Mark mark() {
    *log += 'm';
    return TickingClock::mark();
  }
  [[nodiscard]] double seconds_between(Mark first, Mark second) const {
    *log += 'r';
    return second - first;
  }
  std::string* log;
};

// It grows by 10 at each reading.
struct RisingGauge {
  Int bytes() { return level += 10; }
  [[nodiscard]] Int peak_bytes() const { return level + 1; }
  static void reset_peak() {}
  Int level = 0;
};

Graph<> with_a_view() {
  Graph graph = testing::perceptron();
  graph.call_function(ops::T{}, {graph.results()[0]});
  return graph;
}

TEST_CASE("a timer marks during the run, skips views, and reads only afterwards") {
  const Graph graph = with_a_view();
  std::string log;
  NodeTimer timer(LoggingClock{{}, &log});
  for (int run = 0; run < 2; ++run) {
    log.clear();
    Interpreter(MetaDomain(), std::ref(timer)).run(graph, detail::input_metadata(graph));
    CHECK(log == "mmmmmm");
    const auto id = [&](const char* name) { return testing::named(graph, name).id(); };
    CHECK(timer.take() == std::vector<NodeTime>{{id("fc1"), 0, 1}, {id("relu"), 2, 1}, {id("fc2"), 4, 1}});
  }
}

TEST_CASE("observers give the same in any order, and a trace has what they gave") {
  const Graph graph = with_a_view();
  const auto timeline = [&](bool timer_first) {
    NodeTimer<testing::TickingClock<>> timer;
    MemoryObserver<RisingGauge> memory;
    const auto run = [&](auto&... both) {
      Interpreter(MetaDomain(), std::ref(both)...).run(graph, detail::input_metadata(graph));
    };
    timer_first ? run(timer, memory) : run(memory, timer);
    return Timeline{graph, timer.take(), memory.take()};
  };
  const Timeline first = timeline(true);
  CHECK((first.times == timeline(false).times && first.memory == timeline(false).memory));
  CHECK(first.memory.at(1) == NodeMemory{testing::named(graph, "relu").id(), 30, 40, 41});
  std::ostringstream trace;
  write_json(first, trace);
  CHECK_THAT(trace.str(), says(R"({"name": "relu", "ph": "X", "pid": 1, "tid": 3, "ts": 2e+06, "dur": 1e+06)"));
  CHECK_THAT(trace.str(), says(R"({"name": "forward", "ph": "X", "pid": 1, "tid": 1, "ts": 0.0, "dur": 5e+06})"));
  CHECK_THAT(trace.str(), says(R"("ph": "C", "pid": 1, "tid": 3, "ts": 5e+06, "args": {"bytes": 80})"));
}

TEST_CASE("launches find their nodes, in whatever order they are reported") {
  detail::LaunchLog log;
  log.note_activity(7, "second", 3000, 3500);
  log.note_cause(5, NodeId{1});
  log.note_activity(6, "another's", 500, 600);
  log.note_activity(5, "first", 1000, 2000);
  log.note_cause(7, NodeId{2});
  CHECK(log.take() == std::vector<Launch>{{NodeId{1}, "first", 0, 1e-6}, {NodeId{2}, "second", 2e-6, 5e-7}});
  CHECK(log.take().empty());
}

TEST_CASE("a launch without timestamps has no time, and shifts no other") {
  detail::LaunchLog log;
  for (const std::uint32_t call : {1U, 2U}) log.note_cause(call, NodeId{call});
  log.note_activity(1, "lost", 0, 0);
  log.note_activity(2, "timed", 5000, 6000);
  const std::vector<Launch> launches = log.take();
  REQUIRE(launches.size() == 2);
  CHECK(launches[0] == Launch{NodeId{2}, "timed", 0, 1e-6});
  CHECK(std::isnan(launches[1].seconds));
}

TEST_CASE("kernels are one case if their op, sizes and strides are equal") {
  Graph graph;
  const Value x = graph.placeholder("x", meta({4, 4}));
  const Value square = graph.call_function(ops::Mm{}, {x, x});
  graph.call_function(ops::Mm{}, {square, x});
  graph.call_function(ops::Mm{}, {graph.call_function(ops::T{}, {x}), x});
  graph.call_function(ops::Pow{}, {x, 2});
  graph.call_function(ops::Pow{}, {x, 3});
  for (const Int dim : {0, 1}) graph.call_function(ops::Softmax{{}, dim}, {x});
  std::vector<std::string> cases;
  for (const KernelCase& kernel : kernel_cases(graph))
    cases.push_back(detail::concat(kernel.calls, ' ', kernel.name()));
  CHECK(detail::join(cases, "; ") ==
        "2 mm(float32[4, 4], float32[4, 4]); 1 mm(float32[4, 4] strides [1, 4], float32[4, 4]); "
        "1 pow(float32[4, 4], 2); 1 pow(float32[4, 4], 3); "
        "1 softmax(float32[4, 4], dim=0); 1 softmax(float32[4, 4], dim=1)");
}

TEST_CASE("a benchmark reports the median, the spread and the rates") {
  const Samples samples = Samples::of({5e-6, 1e-6, 4e-6, 2e-6, 100e-6});
  CHECK((samples.median == 4e-6 && samples.low == 2e-6 && samples.high == 5e-6));
  const MetaTensor matrix = meta({100, 100});
  const KernelCase product{ops::Mm{}, {matrix, matrix}, {matrix}, "", 3};
  const KernelCase mystery{Opaque{"mine::op"}, {matrix}, {matrix}, "", 1};
  const Benchmark measured{
      "net", Cpu{}, {{product, samples}, {mystery, samples}, {product, std::nullopt, "it is too large"}}};
  CHECK_THAT(text_of(measured),
             says("3  4.00 us     75%  500 GFLOP/s  30.0 GB/s       50%") && says("?          ?         ?"));
  CHECK_THAT(text_of(measured),
             says("at least 16.0 us") && says("Skipped mm(float32[100, 100], float32[100, 100]): it is too large"));
  CHECK(measured.kernel_times()(ops::Mm{}, product.operands) == 4e-6);
  CHECK_FALSE(measured.kernel_times()(ops::Mm{}, mystery.operands).has_value());
}

}  // namespace
}  // namespace metafx
