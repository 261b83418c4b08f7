#include <torch/torch.h>

#include <algorithm>
#include <limits>
#include <metafx/libtorch.hpp>
#include <metafx/search/branch_and_bound.hpp>
#include <sstream>
#include <vector>

#include "checks.hpp"
#include "models/llama.hpp"

namespace metafx {
namespace {

// Wide enough for a GPU's time to be that of its kernels.
Graph<> llama_to_search(Int batch, Int layers = 4) {
  const auto model = without_data<models::Llama>(models::LlamaConfig{
      .vocabulary = 4096, .width = 1024, .hidden = 2048, .layers = layers, .heads = 8, .key_value_heads = 2});
  return Tracer().trace(model, meta_arg("ids", {batch, 2048}, DType::Int64));
}

StepOptions searched_step() {
  Cluster pairs = usual_cluster(H100{});
  pairs.gpus_per_node = 2;
  return {
      .device = H100{}, .loss = Loss::CrossEntropy, .optimizer = Optimizer::AdamW, .foreach = true, .cluster = pairs};
}

TEST_CASE("no setup goes below its bounds, and the search finds the best of them all") {
  const detail::GraphAtBatch graph_for = [](Int batch) { return llama_to_search(batch); };
  const detail::JointCapture capture = [](const AnyGraph& graph, const StepOptions& step) {
    return detail::record_kernels(graph, OpTable::of(), step);
  };
  for (const auto& [gpus, budget] : {std::pair<Int, Int>(4, 1'500'000'000), {2, 2'300'000'000}}) {
    CAPTURE(gpus);
    const SearchOptions options{
        .gpus = gpus, .global_batch = 2, .budget_bytes = budget, .count = 1, .effort = SIZE_MAX};
    detail::ModelSizes model(graph_for, capture, searched_step(), options.global_batch);
    detail::BranchAndBound search(model, options, gpus, budget);
    search.run();
    double best = std::numeric_limits<double>::infinity();
    std::size_t fitting = 0;
    for (const auto& [setup, time, needed_bytes] : search.bounded()) {
      const StepOptions step = search.options_for(setup);
      CAPTURE(detail::step_settings(step), setup.micro_batch);
      const Trial trial = detail::trial_of(setup, profile(Graph<>(model.at(setup.micro_batch)->forward()), step));
      CHECK(time.total <= trial.time.total);
      CHECK(needed_bytes <= trial.needed_bytes);
      if (trial.fits) best = std::min(best, detail::score_of(setup, trial.time));
      fitting += trial.fits ? 1 : 0;
    }
    CHECK(fitting > 5);
    CHECK(fitting < search.bounded().size());
    CHECK(search.trials().size() < search.bounded().size() / 2);
    CHECK(detail::score_of(search.best().at(0).setup, search.best().at(0).time) == best);
  }
}

TEST_CASE("a search with no effort leaves no plain layout untried that could be the best") {
  const detail::GraphAtBatch graph_for = [](Int batch) { return llama_to_search(batch); };
  const detail::JointCapture capture = [](const AnyGraph& graph, const StepOptions& step) {
    return detail::record_kernels(graph, OpTable::of(), step);
  };
  detail::ModelSizes model(graph_for, capture, searched_step(), 16);
  for (const Int budget : {1'500'000'000L, 2'300'000'000L, 8'000'000'000L}) {
    const SearchOptions options{.gpus = 4, .global_batch = 16, .offload = false, .count = 1, .effort = 0};
    detail::BranchAndBound search(model, options, 4, budget);
    search.run();
    for (const auto& [setup, time, needed_bytes] : search.bounded()) {
      if (std::max(setup.layout.dp, setup.layout.fsdp) < 4 || needed_bytes > budget) continue;
      const bool is_tried = std::ranges::find(search.trials(), setup, &Trial::setup) != search.trials().end();
      CHECK((is_tried || time.total >= search.best().at(0).time.total));
    }
  }
}

TEST_CASE("a search's plan is the step that it has simulated") {
  const auto graph_for = [](Int batch) { return llama_to_search(batch, 9); };
  const Search found = search_layouts(graph_for, searched_step(), {.gpus = 4, .global_batch = 16});
  const Trial& best = found.best.at(0);
  CHECK(best.setup.layout.data_ranks() * best.setup.layout.micro_batches * best.setup.micro_batch == 16);
  CHECK(std::ranges::is_sorted(found.best, {}, [](const Trial& trial) { return trial.time.total; }));
  std::ostringstream saved;
  write_json(found.plan, saved);
  const Profile again = summarize(capture_step(graph_for(best.setup.micro_batch), parse_plan(saved.str())));
  CHECK(again.time.total == best.time.total);
  CHECK(again.memory.peak_bytes == best.peak_bytes);
}

TEST_CASE("the fewest GPUs fit, and one fewer does not") {
  const auto graph_for = [](Int batch) { return llama_to_search(batch); };
  SearchOptions options{.global_batch = 4, .budget_bytes = 1'700'000'000, .offload = false, .count = 1};
  const Int fewest = search_layouts(graph_for, searched_step(), options).gpus;
  REQUIRE(fewest > 1);
  options.gpus = fewest / 2;
  try {
    static_cast<void>(search_layouts(graph_for, searched_step(), options));
    FAIL("it fits");
  } catch (const BudgetError& error) {
    options.budget_bytes = error.smallest_budget_bytes();
  }
  CHECK(search_layouts(graph_for, searched_step(), options).best.at(0).fits);
}

TEST_CASE("offload moves the optimizer's state and what is saved to the host, at the link's speed") {
  const Graph graph = llama_to_search(8, 8);
  StepOptions step = searched_step();
  step.foreach = false;
  const Profile plain = profile(graph, step);
  const double link = 50e9;

  step.parallel = {.offload_optimizer = true};
  const Profile without_state = profile(graph, step);
  const Int state = plain.memory.at_peak.optimizer_state;
  CHECK(Count(state) == plain.parameters * 8);
  CHECK(without_state.ranks.at(0).host_bytes == state);
  CHECK(without_state.memory.peak_bytes == plain.memory.peak_bytes - state);
  CHECK(without_state.time.optimizer >= 2 * static_cast<double>(state) / link);

  step.parallel = {.offload_activations = true};
  const Profile without_saved = profile(graph, step);
  const auto moved = static_cast<double>(without_saved.ranks.at(0).host_bytes);
  CHECK(moved > 0.9 * static_cast<double>(plain.memory.saved_bytes));
  CHECK(static_cast<double>(plain.memory.peak_bytes - without_saved.memory.peak_bytes) > 0.8 * moved);
  CHECK(without_saved.time.total >= 2 * moved / link);

  // The inputs of checkpoints are few enough to hide.
  step.parallel = {.checkpoint_blocks = true};
  const Profile checkpointed = profile(graph, step);
  step.parallel.offload_activations = true;
  const Profile both = profile(graph, step);
  CHECK(both.memory.peak_bytes < checkpointed.memory.peak_bytes);
  CHECK(both.time.total < 1.02 * checkpointed.time.total);
}

}  // namespace
}  // namespace metafx
