#include <metafx/metafx.hpp>
#include <string>
#include <vector>

#include "checks.hpp"

namespace metafx {
namespace {

// The op of the last call, and its first result.
template <class F>
std::pair<AnyOp, std::string> called_by(const F& function) {
  const Graph graph = trace(function, meta_arg("x", {4, 6}), meta_arg("index", {4, 2}, DType::Int64));
  const Operand result = graph.results().front();
  return {graph.node(result.value()->node).op(), text_of(graph.metadata(result))};
}

TEST_CASE("an op's function takes its operands, and then its attributes") {
  CHECK(called_by([](Proxy x, Proxy) { return softplus(x); }).first == ops::Softplus{});
  CHECK(called_by([](Proxy x, Proxy) { return metafx::softplus(x, 2.0); }).first == ops::Softplus{{}, 2.0});
  CHECK(called_by([](Proxy x, Proxy) { return leaky_relu_(sin(x), 0.2); }).first ==
        ops::InPlace<ops::LeakyRelu>{{{}, 0.2}});
  CHECK(called_by([](Proxy x, Proxy) { return clamp(x, 0, std::nullopt); }).second == "float32[4, 6]");
  CHECK(called_by([](Proxy x, Proxy) { return sum(x, 1, true); }).second == "float32[4, 1]");
  CHECK(called_by([](Proxy x, Proxy) { return amax(x, {0, 1}); }).second == "float32[]");
  CHECK(called_by([](Proxy x, Proxy) { return where(gt(x, 0), x, 0); }).second == "float32[4, 6]");
  CHECK(called_by([](Proxy x, Proxy) { return stack(std::vector{x, x}, 1); }).second == "float32[4, 2, 6]");
  CHECK(called_by([](Proxy x, Proxy) { return topk(x, 2).sibling(1); }).second == "int64[4, 2]");
  CHECK(called_by([](Proxy x, Proxy index) { return gather(x, 1, index); }).second == "float32[4, 2]");
  CHECK(called_by([](Proxy x, Proxy index) { return scatter(x, 1, index, 0.5); }).second == "float32[4, 6]");
}

TEST_CASE("the arguments choose among the ops of one name") {
  CHECK(called_by([](Proxy x, Proxy) { return max(x); }).second == "float32[]");
  CHECK(called_by([](Proxy x, Proxy) { return max(x, 1); }).second == "float32[4]");
  CHECK(called_by([](Proxy x, Proxy) { return max(x, x); }).second == "float32[4, 6]");
  CHECK(called_by([](Proxy x, Proxy) { return add(x, x, 2); }).first == ops::Add{{}, 2});
  CHECK(called_by([](Proxy x, Proxy) { return add(x, 1, 2); }).first == ops::Add{{}, 2});
}

static_assert(inspect(trace([](auto x) { return mean(softplus(x), 0); }, meta({4, 6}))).output.numel() == 6);

}  // namespace
}  // namespace metafx
