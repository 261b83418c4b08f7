#pragma once

// A model's blocks are its outermost numbered modules, such as `layers.3`. They are what FSDP gathers at once, what a
// checkpoint runs again, and what the stages of a pipeline are made of.

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/node_table.hpp>
#include <metafx/ir/regions.hpp>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

class ModelBlocks {
 public:
  explicit ModelBlocks(const AnyGraph& forward) {
    // Calls come in runs of one module.
    std::optional<std::string_view> latest;
    for (const AnyNode node : forward.nodes()) {
      if (node.is_call() && std::exchange(latest, node.module()) != node.module())
        add_module(node.module()).has_calls = true;
    }
    for (const AnyNode node : forward.nodes()) {
      const auto is_parameter = [&](const Operand& operand) {
        return operand.value() && forward.node(operand.value()->node).role() == Role::Parameter;
      };
      if (!node.is_call() || std::ranges::none_of(node.operands(), is_parameter) || block_of(node.module())) continue;
      if (const std::string_view path = outermost_block(node.module()); !path.empty()) {
        numbers_.emplace(path, paths_.size());
        paths_.emplace_back(path);
      }
    }
  }

  // Those that have parameters, in the order in which they run.
  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }

  // The number of the block that `module` is in.
  [[nodiscard]] std::optional<std::size_t> block_of(std::string_view module) const {
    for (; !module.empty(); module = before_last(module, ".")) {
      if (const auto found = numbers_.find(module); found != numbers_.end()) return found->second;
    }
    return std::nullopt;
  }

 private:
  struct Module {
    std::set<std::string, std::less<>> children;
    bool has_calls = false;
  };

  static std::string_view stem_of(std::string_view path) {
    return path.substr(0, path.find_last_not_of("0123456789") + 1);
  }

  Module& add_module(std::string_view path) {
    if (const auto found = modules_.find(path); found != modules_.end()) return found->second;
    if (!path.empty()) add_module(before_last(path, ".")).children.emplace(path);
    return modules_[std::string(path)];
  }

  // Its name is a number, or ends in one as that of a sibling does.
  [[nodiscard]] bool is_numbered(std::string_view path) const {
    const std::string_view stem = stem_of(path);
    if (stem == path) return false;
    const auto& siblings = modules_.find(before_last(path, "."))->second.children;
    return stem.empty() || stem.ends_with('.') || std::ranges::count(siblings, stem, stem_of) > 1;
  }

  // As ResNet's `layer1`, which only holds blocks.
  [[nodiscard]] bool is_list(std::string_view path) const {
    const Module& module = modules_.find(path)->second;
    return !module.has_calls && std::ranges::all_of(module.children, [&](const std::string& child) {
      return is_numbered(child) && !modules_.find(child)->second.children.empty();
    });
  }

  [[nodiscard]] std::string_view outermost_block(std::string_view module) const {
    std::string_view found;
    for (; !module.empty(); module = before_last(module, ".")) {
      if (is_numbered(module) && !is_list(module)) found = module;
    }
    return found;
  }

  std::map<std::string, Module, std::less<>> modules_;
  std::vector<std::string> paths_;
  std::map<std::string, std::size_t, std::less<>> numbers_;
};

// The places between a graph's calls. Number `n` is before call `n`.
class Seams {
 public:
  explicit Seams(const AnyGraph& forward) {
    NodeTable<std::optional<std::size_t>> activations(forward);
    std::vector<std::size_t> last_reads;
    for (const AnyNode node : forward.all_nodes()) {
      if (node.role()) continue;
      const std::size_t number = calls_.size();
      bool reads_parameter = false;
      for (const Operand& operand : node.operands()) {
        if (!operand.value()) continue;
        const AnyNode maker = forward.node(operand.value()->node);
        reads_parameter = reads_parameter || maker.role() == Role::Parameter;
        if (activations[maker]) last_reads[*activations[maker]] = number;
        if (activations[maker] || reads_parameter) activations[node] = number;
      }
      if (!node.is_call()) continue;
      calls_.push_back(node);
      reads_parameter_.push_back(reads_parameter);
      last_reads.push_back(number);
    }
    widths_.resize(calls_.size() + 2);
    for (std::size_t call = 0; call < calls_.size(); ++call) {
      ++widths_[call + 1];
      --widths_[last_reads[call] + 1];
    }
    std::partial_sum(widths_.begin(), widths_.end(), widths_.begin());
  }

  [[nodiscard]] const std::vector<AnyNode>& calls() const { return calls_; }

  // The nearest of those that the fewest activations cross, with the same parameters on each side as `seam`.
  [[nodiscard]] std::size_t narrowest_near(std::size_t seam) const {
    std::size_t best = seam;
    for (std::size_t later = seam; later < calls_.size() && !reads_parameter_[later]; ++later) {
      if (widths_[later + 1] < widths_[best]) best = later + 1;
    }
    for (std::size_t earlier = seam; earlier > 0 && !reads_parameter_[earlier - 1]; --earlier) {
      if (widths_[earlier - 1] < widths_[best]) best = earlier - 1;
    }
    return best;
  }

 private:
  std::vector<AnyNode> calls_;
  std::vector<bool> reads_parameter_;
  std::vector<Int> widths_;
};

// Consecutive calls of one block.
struct BlockRun {
  std::size_t block;
  NodeId first;
  NodeId last;
};

// A trace of C++ knows a call's module only by the parameters near it, and so misses a block's last residual sum.
inline std::vector<BlockRun> block_runs(const AnyGraph& forward, const ModelBlocks& blocks) {
  const Seams seams(forward);
  const std::vector<AnyNode>& calls = seams.calls();
  std::vector<BlockRun> runs;
  std::size_t taken = 0;
  for (std::size_t begin = 0, end = 0; begin < calls.size(); begin = end) {
    const std::optional<std::size_t> block = blocks.block_of(calls[begin].module());
    while (end < calls.size() && blocks.block_of(calls[end].module()) == block) ++end;
    if (!block) continue;
    const std::size_t first = std::max(taken, seams.narrowest_near(begin));
    taken = std::max(first, seams.narrowest_near(end));
    if (first < taken) runs.push_back({*block, calls[first].id(), calls[taken - 1].id()});
  }
  return runs;
}

// A block that has a region already keeps to that.
inline void checkpoint_blocks(AnyGraph& forward) {
  const std::vector<BlockRun> runs = block_runs(forward, ModelBlocks(forward));
  require<Error>(!runs.empty(), "the model has no numbered modules with parameters, and so no blocks to checkpoint");
  for (const auto& [block, first, last] : runs) {
    if (forward.node(first).region() == RegionId::None && forward.node(last).region() == RegionId::None)
      enclose(forward, first, last);
  }
}

}  // namespace metafx::detail
