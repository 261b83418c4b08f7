#include <torch/torch.h>

#include <functional>
#include <map>
#include <metafx/libtorch.hpp>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "checks.hpp"
#include "libtorch/plans.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

// A program on 4 x 4 tensors, full of repeats, views and writes. The same seed gives the same program.
class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : seed_(seed) {}

  std::vector<at::Tensor> operator()(const at::Tensor& x, const at::Tensor& y) const {
    std::mt19937 random(seed_);
    std::vector values{x, y};
    // Early values are picked often, so that calls repeat.
    const auto pick = [&] {
      return values[random() % (random() % 2 == 0 ? values.size() : std::min<std::size_t>(values.size(), 3))];
    };
    for (int call = 0; call < 16; ++call) {
      const at::Tensor a = pick();
      const at::Tensor b = pick();
      values.push_back(apply(random() % 16, a, b));
    }
    return {values.back(), pick(), pick()};
  }

 private:
  [[nodiscard]] at::Tensor apply(std::size_t choice, const at::Tensor& a, const at::Tensor& b) const {
    switch (choice) {
      case 0:
      case 1: return a.sin();
      case 2: return a * 1;
      case 3: return (a * b).add(a).tanh();
      case 4: return a.t();
      case 5: return a.reshape({16}).view({4, 4});
      case 6: return a.contiguous();
      case 7: return a.mul_(0.5);
      case 8: return a[1].add_(0.25), a;
      case 9: return torch::dropout(a, 0.5, true);
      case 10: return torch::linear(a, weight_, b[0]);
      case 11: return torch::linear(a, b) + bias_;
      case 12: return torch::addmm(a, b, weight_, 0.5, 2).tanh();
      case 13: return torch::arange(16.0).view({4, 4}).cos();
      case 14: return torch::cat({a.chunk(2)[1], b.chunk(2)[0]});
      default: return a * a.sigmoid();
    }
  }

  unsigned seed_;
  at::Tensor weight_ = torch::randn({4, 4});
  at::Tensor bias_ = torch::randn({4});
};

// The results, and what became of the inputs. Each result is then written, which shows what shares its memory.
template <class Run>
testing::Tensors observed(Run&& run) {
  torch::manual_seed(3);
  const testing::Tensors inputs{torch::randn({4, 4}), torch::randn({4, 4})};
  testing::Tensors seen = run(inputs);
  for (const at::Tensor& result : seen) result.add_(1);
  seen.insert(seen.end(), inputs.begin(), inputs.end());
  return seen;
}

testing::Tensors observed_of(GraphModule<>& gm) {
  const auto run = [&](const testing::Tensors& inputs) { return gm.forward<testing::Tensors>(inputs); };
  observed(run);  // a run must leave no trace in the module
  return observed(run);
}

TEST_CASE("random graphs give the same results after each pass, after splitting, and after saving and loading") {
  auto fuse = rule(pattern<ops::Add>(pattern<ops::Mul>(capture("a"), capture("b")), capture("c")),
                   [](const Match& m) { return call(ops::Addcmul{}, m["c"], m["a"], m["b"]); });
  auto drop_copies = pipeline(rule(pattern<ops::Mul>(capture("a"), 1), [](const Match& m) { return m["a"]; }),
                              rule(pattern<ops::Contiguous>(capture("a")), [](const Match& m) { return m["a"]; }));
  const auto to_silu = [](Graph<>& graph) {
    return replace_pattern(graph, [](auto x) { return x * sigmoid(x); }, [](auto x) { return silu(x); }) > 0;
  };
  std::map<std::string, int> changes;
  for (unsigned seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    const RandomProgram program(seed);
    const testing::Tensors expected =
        observed([&](const testing::Tensors& inputs) { return program(inputs[0], inputs[1]); });
    GraphModule traced = symbolic_trace(program, meta({4, 4}), meta({4, 4}));
    REQUIRE(testing::same(observed_of(traced), expected));

    const auto check = [&](const std::string& name, bool is_exact, const auto& make_pass) {
      INFO(name);
      GraphModule gm = traced;
      changes[name] += gm.apply_pass(make_pass(gm)) ? 1 : 0;
      CHECK((is_exact ? testing::same(observed_of(gm), expected) : testing::close(observed_of(gm), expected, 1e-3)));
    };
    check("dead code", true, [](auto&) { return eliminate_dead_code; });
    check("repeats", true, [](auto&) { return eliminate_common_subexpressions; });
    check("constants", true, [](auto& gm) { return fold_constants(gm); });
    check("split bias", false, [](auto&) { return split_bias; });
    check("fuse bias", false, [](auto&) { return fuse_bias; });
    check("fuse", false, [&](auto&) { return fuse; });
    check("copies", false, [&](auto&) { return drop_copies; });
    check("silu", false, [&](auto&) { return to_silu; });
    check("all", false, [&](auto& gm) {
      return fixed_point(pipeline(fold_constants(gm), drop_copies, split_bias, eliminate_common_subexpressions, fuse,
                                  eliminate_dead_code)
                             .verified());
    });

    std::ostringstream json;
    write_json(traced.graph(), json);
    GraphModule loaded(traced, parse_graph(json.str()));
    CHECK(testing::same(observed_of(loaded), expected));

    const auto staged = [&](testing::Tensors values) {
      for (const auto& stage : split_module(traced.graph(), 3, Balance::Memory))
        values = GraphModule(traced, stage.graph).forward<testing::Tensors>(values);
      return values;
    };
    CHECK(testing::same(observed(staged), expected));
  }
  for (const auto& [name, count] : changes) {
    INFO(name);
    CHECK(count >= 10);
  }
}

TEST_CASE("random graphs give the same gradients whatever is recomputed") {
  std::mt19937 coin(1);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  int compared = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    const at::Tensor scale = torch::randn({4, 4}).requires_grad_();
    const auto function = [&, program = RandomProgram(seed)](const at::Tensor& x) {
      return at::stack(program(x * scale, x + scale));
    };
    const at::Tensor x = torch::randn({4, 4});
    GraphModule module = symbolic_trace(function, x);
    const auto outcome = [&] { return testing::outcome(module, [&] { return module(x); }); };
    testing::Tensors expected;
    try {
      expected = outcome();
    } catch (const c10::Error&) {
      continue;  // it overwrites what autograd has saved, or needs no gradient
    }
    module.apply_plan(testing::dropping(module, [&] { return coin() % 4 != 0; }));
    CHECK(testing::same(outcome(), expected));
    ++compared;
  }
  CHECK(compared > 60);
}

}  // namespace
}  // namespace metafx
