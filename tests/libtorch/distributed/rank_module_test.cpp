// Real ranks, each on a thread, in Gloo groups over loopback, against one process with the whole batch.

#include <torch/torch.h>

#include <cstdlib>
#include <future>
#include <metafx/libtorch/distributed.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <vector>

#include "checks.hpp"

namespace metafx {
namespace {

using Maker = std::function<GraphModule<>(const at::Tensor& ids)>;

constexpr Int rank_vocabulary = 37;

// Its sizes do not divide evenly, wherever they need not.
GraphModule<> uneven_llama(const at::Tensor& ids) {
  return symbolic_trace(models::Llama(models::LlamaConfig{rank_vocabulary, 24, 35, 4, 4, 2}), ids);
}

GraphModule<> tied_gpt2(const at::Tensor& ids, double dropout = 0) {
  return symbolic_trace(models::Gpt2(models::Gpt2Config{rank_vocabulary, 16, 12, 4, 2, dropout}), ids);
}

at::Tensor token_loss(const at::Tensor& scores, const at::Tensor& target) {
  return at::cross_entropy_loss(scores.flatten(0, 1), target.flatten());
}

// Returns `run(module, groups, rank)` of each. Only the first rank's module has the weights of the seed 0.
template <class Run>
auto on_ranks(const Layout& layout, const Maker& make, const at::Tensor& micro_batch, const Run& run) {
  using Result = std::invoke_result_t<Run, GraphModule<>&, ProcessGroups, Int>;
  // The flight recorder of LibTorch 2.11 lacks a lock, and may crash where groups begin on several threads.
  setenv("TORCH_FR_BUFFER_SIZE", "0", 1);
  const auto store = c10::make_intrusive<c10d::HashStore>();
  std::vector<GraphModule<>> modules;
  for (Int rank = 0; rank < layout.ranks(); ++rank) {
    torch::manual_seed(static_cast<std::uint64_t>(rank));
    modules.push_back(make(micro_batch));
  }
  const auto join = [&](const std::string& name, int index, int size) {
    const auto options = c10d::ProcessGroupGloo::Options::create(std::chrono::seconds(30));
    options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1"));
    return c10::make_intrusive<c10d::ProcessGroupGloo>(c10::make_intrusive<c10d::PrefixStore>(name, store), index, size,
                                                       options);
  };
  std::vector<std::future<std::pair<Result, ProcessGroups>>> running;
  running.reserve(modules.size());
  for (Int rank = 0; rank < layout.ranks(); ++rank) {
    running.push_back(std::async(std::launch::async, [&, rank] {
      const ProcessGroups groups = make_groups(layout, rank, join);
      return std::pair(run(modules[detail::to_index(rank)], groups, rank), groups);
    }));
  }
  for (const auto& rank : running) rank.wait();
  std::vector<Result> results;
  results.reserve(running.size());
  for (auto& rank : running) results.push_back(rank.get().first);
  return results;
}

struct Trained {
  NamedTensors weights;
  double gradient_norm = 0;
};

void train_twice(torch::nn::Module& module, const std::function<void()>& run_batch) {
  torch::optim::SGD optimizer(module.parameters(), torch::optim::SGDOptions(0.1).momentum(0.5));
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    run_batch();
    optimizer.step();
  }
}

void check_like_one_process(const Maker& make, const StepOptions& options, bool plans = false,
                            double tolerance = 1e-4) {
  const Layout layout = detail::layout_of(options);
  INFO(detail::step_settings(options));
  torch::manual_seed(7);
  const at::Tensor ids = torch::randint(rank_vocabulary, {8, 7});
  const at::Tensor target = torch::randint(rank_vocabulary, {8, 7});
  torch::manual_seed(0);
  GraphModule whole = make(ids);
  train_twice(whole, [&] { token_loss(whole(ids), target).backward(); });
  double squares = 0;
  for (const at::Tensor& weight : whole.parameters()) squares += weight.grad().square().sum().item<double>();

  const Int rows = 8 / layout.data_ranks();
  const auto ranks = on_ranks(
      layout, make, ids.narrow(0, 0, rows / layout.micro_batches),
      [&](GraphModule<>& module, const ProcessGroups& groups, Int rank) {
        if (plans)
          module.apply_plan(make_plan(module, profile(module, options).memory.allocated_bytes * 9 / 10, options));
        RankModule mine(module, options, groups);
        const at::Tensor own_ids = ids.narrow(0, rows * DeviceMesh(layout).data_index_of(rank), rows);
        const at::Tensor own_target = target.narrow(0, rows * DeviceMesh(layout).data_index_of(rank), rows);
        train_twice(mine, [&] {
          if (layout.pp == 1 && layout.micro_batches == 1) return token_loss(mine(own_ids), own_target).backward();
          mine.step({own_ids}, own_target, &token_loss);
        });
        return Trained{mine.whole_tensors(), mine.gradient_norm()};
      });
  std::set<std::string> seen;
  for (const auto& [weights, gradient_norm] : ranks) {
    CHECK(std::abs((gradient_norm / std::sqrt(squares)) - 1) < tolerance);
    for (const auto& [path, weight] : weights) {
      INFO(path);
      seen.insert(path);
      REQUIRE(at::allclose(weight, whole.tensors().at(path), tolerance, tolerance));
    }
  }
  for (const auto& named : whole.named_parameters()) CHECK(seen.contains(named.key()));
}

TEST_CASE("ranks train to the weights of one process") {
  using enum PipelineSchedule;
  const std::vector<StepOptions> steps{
      {.parallel = {.dp = 2}},
      {.parallel = {.fsdp = 4}},
      {.parallel = {.dp = 2, .fsdp = 2, .micro_batches = 2}},
      {.zero = {1, 2}, .parallel = {.micro_batches = 2}},
      {.zero = {2, 2}, .parallel = {.micro_batches = 2}},
      {.parallel = {.tp = 2}},
      {.parallel = {.fsdp = 2, .tp = 2, .sequence_parallel = true, .checkpoint_blocks = true}},
      {.parallel = {.pp = 4, .micro_batches = 8}},
      {.parallel = {.dp = 2, .pp = 2, .micro_batches = 2, .schedule = GPipe, .checkpoint_blocks = true}},
      {.parallel = {.fsdp = 2, .pp = 2, .micro_batches = 4, .schedule = Interleaved}},
      {.zero = {3}, .parallel = {.fsdp = 2, .tp = 2, .pp = 2, .sequence_parallel = true, .micro_batches = 2}},
  };
  for (const StepOptions& options : steps) {
    check_like_one_process(&uneven_llama, options);
    check_like_one_process([](const at::Tensor& ids) { return tied_gpt2(ids); }, options);
  }
}

TEST_CASE("ranks follow a plan, and gather in a lower precision") {
  check_like_one_process(&uneven_llama, {.parallel = {.fsdp = 2, .tp = 2}}, true);
  check_like_one_process(&uneven_llama, {.parallel = {.fsdp = 2, .param_dtype = DType::BFloat16}}, false, 2e-2);
}

TEST_CASE("dropout keeps the ranks of tp in step, and draws the same again in a checkpoint") {
  torch::manual_seed(3);
  const at::Tensor ids = torch::randint(rank_vocabulary, {2, 6});
  const auto trained = [&](const Layout& layout) {
    const Maker make = [](const at::Tensor& given) { return tied_gpt2(given, 0.5); };
    return on_ranks(layout, make, ids, [&](GraphModule<>& module, const ProcessGroups& groups, Int /*rank*/) {
      RankModule mine(module, {.parallel = layout}, groups);
      std::vector<double> losses(2);
      for (double& loss : losses) loss = mine.step({ids}, ids, &token_loss).item<double>();
      losses.push_back(mine.gradient_norm());
      return losses;
    });
  };
  const auto plain = trained({.tp = 2});
  CHECK(plain[0] == plain[1]);
  CHECK(plain[0][0] != plain[0][1]);
  CHECK(trained({.tp = 2, .checkpoint_blocks = true})[0] == plain[0]);
}

TEST_CASE("a pipeline serves a batch") {
  const at::Tensor ids = torch::arange(24).view({4, 6});
  const StepOptions options{.inference = true, .parallel = {.tp = 2, .pp = 2, .micro_batches = 2}};
  const auto outputs = on_ranks(options.parallel, &uneven_llama, ids.narrow(0, 0, 2),
                                [&](GraphModule<>& module, const ProcessGroups& groups, Int /*rank*/) {
                                  return RankModule(module, options, groups).step({ids});
                                });
  torch::manual_seed(0);
  CHECK(at::allclose(outputs.back(), uneven_llama(ids)(ids), 1e-4, 1e-5));
  CHECK_FALSE(outputs.front().defined());
}

TEST_CASE("a graph with a fixed batch is split to the graph of a smaller one") {
  const at::Tensor ids = torch::arange(24).view({4, 6});
  GraphModule whole = uneven_llama(ids);
  GraphModule half(whole, Graph<>(split_batch(whole.graph(), 2)));
  CHECK(at::allclose(half(ids.narrow(0, 2, 2)), whole(ids).narrow(0, 2, 2), 1e-4, 1e-5));
  CHECK_THROWS_WITH(split_batch(whole.graph(), 3), says("a batch of 4 cannot be divided into 3"));
}

TEST_CASE("MetaInfo has each value's spec") {
  GraphModule module = tied_gpt2(torch::zeros({2, 6}, torch::kLong));
  const MetaInfo infos = MetaInfoProp(module, {.fsdp = 2, .tp = 2, .sequence_parallel = true}).run();
  std::map<std::string, ShardingSpec> specs;
  for (const AnyNode node : module.graph().all_nodes()) {
    if (!node.outputs().empty()) specs[node.target()] = infos[node].sharding_spec.front();
  }
  CHECK(specs["h.0.attn.c_attn.weight"] == ShardingSpec{.fsdp = Shard{0}, .tp = Shard{0, {12, 12, 12}}});
  CHECK(specs["h.0.mlp.c_proj.weight"] == ShardingSpec{.fsdp = Shard{0}, .tp = Shard{1}});
  CHECK(specs["h.0.ln_2.weight"] == ShardingSpec{.fsdp = Shard{0}});
  CHECK(specs["h.0.ln_2"] == ShardingSpec{.fsdp = Shard{0}, .tp = Shard{1}});
  CHECK(specs["scaled_dot_product_attention"] == ShardingSpec{.fsdp = Shard{0}, .tp = Shard{1}});
}

TEST_CASE("a rank says what is wrong with its groups and its inputs") {
  const at::Tensor ids = torch::zeros({2, 6}, torch::kLong);
  GraphModule module = uneven_llama(ids);
  CHECK_THROWS_WITH(RankModule(module, {.parallel = {.tp = 2}}, {}), says("tp=2, and its group has 1 rank"));
  RankModule alone(module, {.parallel = {.micro_batches = 2}}, {});
  CHECK_THROWS_WITH(alone(ids), says("call step"));
  CHECK_THROWS_WITH(alone.step({torch::zeros({6, 6}, torch::kLong)}), says("the rank takes 2 x int64[2, 6]"));
  CHECK_THROWS_WITH(alone.step({ids}), says("the rank takes 2 x int64[2, 6]"));
  CHECK_THROWS_WITH(alone.eval(), says("keeps the mode of its graph"));
}

}  // namespace
}  // namespace metafx
