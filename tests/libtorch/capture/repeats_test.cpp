#include <torch/torch.h>

#include <algorithm>
#include <map>
#include <metafx/libtorch.hpp>
#include <metafx/repeats/unroll.hpp>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "checks.hpp"
#include "models/llama.hpp"

namespace metafx {
namespace {

// All that a joint graph says, by names. Storages are numbered as they appear.
std::vector<std::string> description_of(const AnyGraph& joint) {
  using detail::concat;
  std::vector<std::string> lines;
  std::map<StorageId, std::size_t> storages;
  const auto name_of_value = [&](Value value) { return concat(joint.node(value.node).name(), '[', value.index, ']'); };
  for (const AnyNode node : joint.all_nodes()) {
    std::string line = concat(node.name(), ' ', node.target(), ' ', node.op().hash(), ' ', node.module(), ' ',
                              name_of(node.phase()), ' ', detail::to_index(node.origin()));
    for (const Operand& operand : node.operands())
      line += operand.value() ? name_of_value(*operand.value()) : concat(operand.number().value_or(0));
    for (const MetaTensor& result : node.outputs()) {
      line += concat(result, result.strides, result.storage_offset, ' ', result.storage_bytes, ' ',
                     storages.try_emplace(result.storage, storages.size()).first->second);
    }
    lines.push_back(line);
  }
  const detail::Annotations& facts = joint.annotations();
  for (const detail::Gradient& made : facts.gradients)
    lines.push_back(name_of_value(made.value) + name_of_value({made.of}));
  for (const Value output : facts.model_outputs) lines.push_back(name_of_value(output));
  const auto unordered = std::ssize(lines);
  for (const auto& [value, by] : facts.saves)
    lines.push_back(concat(name_of_value(value), " by ", detail::to_index(by)));
  for (const auto& [value, until] : facts.holds)
    lines.push_back(concat(name_of_value(value), " until ", until == NodeId::None ? "" : joint.node(until).name()));
  std::sort(lines.begin() + unordered, lines.end());
  return lines;
}

// Returns whether the blocks were captured once.
bool check_against_long_way(const AnyGraph& forward, const StepOptions& options) {
  const std::vector<std::string> quick = description_of(detail::record_kernels(forward, OpTable::of(), options));
  const std::vector<std::string> slow = description_of(detail::record_joint(forward, OpTable::of(), options).graph);
  const auto [ours, theirs] = std::ranges::mismatch(quick, slow);
  CHECK((ours != quick.end() ? *ours : "") == (theirs != slow.end() ? *theirs : ""));
  const std::optional<detail::Repeats> repeats = detail::Repeats::of(forward);
  if (!repeats) return false;
  const AnyGraph joint =
      detail::record_joint(repeats->shortened(), OpTable::of(), detail::without_optimizer(options)).graph;
  return detail::Unroller::unroll(joint, *repeats).has_value();
}

TEST_CASE("a Llama's blocks are captured once, and give the step of the long way") {
  const auto model = without_data<models::Llama>(
      models::LlamaConfig{.vocabulary = 64, .width = 32, .hidden = 48, .layers = 10, .heads = 4, .key_value_heads = 2});
  const Graph forward = Tracer().trace(model, meta_arg("ids", {2, 16}, DType::Int64));
  const std::vector<StepOptions> steps{
      {},
      {.inference = true},
      {.device = H100{}, .autocast = DType::BFloat16, .loss = Loss::CrossEntropy, .optimizer = Optimizer::AdamW},
      {.keep_outputs = true, .accumulation = 2, .optimizer = Optimizer::Momentum},
      {.parallel = {.tp = 2, .sequence_parallel = true}},
      {.parallel = {.fsdp = 2, .tp = 2, .param_dtype = DType::BFloat16, .checkpoint_blocks = true}}};
  for (std::size_t number = 0; number < steps.size(); ++number) {
    CAPTURE(number);
    CHECK(check_against_long_way(forward, steps[number]));
  }
}

// Equal blocks of random calls. They may read what all share, and what the block before them has made.
Graph<> random_stack(std::mt19937_64& engine) {
  const auto below = [&](std::size_t count) { return static_cast<std::size_t>(engine() % count); };
  const std::size_t blocks = 8 + below(4);
  const std::size_t odd_block = below(4) == 0 ? below(blocks) : blocks;
  const std::uint64_t recipe = engine();
  Graph graph;
  const MetaTensor square = meta({4, 4});
  const Value input = graph.placeholder("x", square);
  const Value shared =
      graph.call_function(ops::Mul{}, {input, graph.get_attr("shared", square.with_grad(below(3) == 0))});
  std::vector<Value> carried{input, shared};
  std::vector<Operand> results;
  for (std::size_t block = 0; block < blocks; ++block) {
    std::mt19937_64 choices(block == odd_block ? recipe + 1 : recipe);
    const std::string path = detail::concat("layers.", block);
    const NodeOptions options{.module = path};
    std::vector<Value> values{shared, carried[0], carried[1]};
    const auto any = [&] { return values[choices() % values.size()]; };
    const Value weight = graph.get_attr(path + ".weight", square.with_grad());
    values.push_back(graph.call_function(ops::Linear{}, {carried[0], weight}, options));
    for (int call = 0; call < 5; ++call) {
      const Value first = any();
      const Value second = any();
      switch (choices() % 5) {
        case 0: values.push_back(graph.call_function(ops::Add{}, {first, second}, options)); break;
        case 1: values.push_back(graph.call_function(ops::Mul{}, {first, second}, options)); break;
        case 2: values.push_back(graph.call_function(ops::Tanh{}, {first}, options)); break;
        case 3: values.push_back(graph.call_function(ops::Alias{}, {first}, options)); break;
        default: values.push_back(graph.call_function(ops::Linear{}, {first, weight}, options));
      }
    }
    carried = {graph.call_function(ops::Add{}, {values[3], values.back()}, options),
               values[3 + (choices() % 2 == 0 ? 0 : choices() % 6)]};
    if (below(100) == 0) results.emplace_back(values.back());
  }
  results.emplace_back(graph.call_function(ops::Mul{}, {carried[0], carried[1]}));
  graph.output(results);
  return graph;
}

TEST_CASE("random stacks of blocks give the step of the long way, whether they repeat or not") {
  std::mt19937_64 engine(21);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  int unrolled = 0;
  constexpr int rounds = 150;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    const Graph forward = random_stack(engine);
    unrolled += int{check_against_long_way(
        forward, {.accumulation = 1 + (round % 2), .parallel = {.checkpoint_blocks = round % 3 == 0}})};
  }
  CHECK(unrolled > rounds / 8);
  CHECK(unrolled < rounds - (rounds / 8));
}

}  // namespace
}  // namespace metafx
