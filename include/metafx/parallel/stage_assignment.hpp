#pragma once

// Cuts a model between its blocks into stages of even work.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <metafx/sharding/model_blocks.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace metafx::detail {

// The first item of each of `count` runs, such that the sum of the squares of their weights is least.
inline std::vector<std::size_t> even_runs(std::span<const double> weights, std::size_t count) {
  const std::size_t items = weights.size();
  std::vector<double> before(items + 1);
  for (std::size_t item = 0; item < items; ++item) before[item + 1] = before[item] + weights[item];
  // For the first so many items, in the runs so far: the least sum, and where the last run begins.
  std::vector least(items + 1, std::numeric_limits<double>::infinity());
  std::vector starts(count, std::vector<std::size_t>(items + 1));
  least[0] = 0;
  for (std::size_t run = 0; run < count; ++run) {
    for (std::size_t end = items + 1; end-- > 0;) {
      least[end] = std::numeric_limits<double>::infinity();
      for (std::size_t start = 0; start < end; ++start) {
        const double sum = least[start] + ((before[end] - before[start]) * (before[end] - before[start]));
        if (sum >= least[end]) continue;
        least[end] = sum;
        starts[run][end] = start;
      }
    }
  }
  std::vector<std::size_t> firsts(count);
  for (std::size_t run = count, end = items; run-- > 0;) end = firsts[run] = starts[run][end];
  return firsts;
}

// A model as a chain of parts, between which a pipeline may cut. Each has one block, and what comes before the first
// block, between two or after the last goes with the one beside it.
class BlockChain {
 public:
  BlockChain(const AnyGraph& forward, const ModelBlocks& blocks)
      : parts_(forward.id_limit()), is_in_block_(forward.id_limit()) {
    std::vector<BlockRun> runs = block_runs(forward, blocks);
    has_joined_blocks_ =
        std::erase_if(runs, [&](const BlockRun& run) {
          return forward.region_between(forward.node(run.first).previous(), run.first) != RegionId::None;
        }) > 0;
    for (const BlockRun& run : runs) paths_.push_back(blocks.paths()[run.block]);
    weights_.resize(std::max<std::size_t>(runs.size(), 1));
    std::size_t part = 0;
    bool is_inside = false;
    for (const AnyNode node : forward.nodes()) {
      if (part + 1 < runs.size() && node.id() == runs[part + 1].first) ++part;
      if (!runs.empty() && node.id() == runs[part].first) is_inside = true;
      parts_[to_index(node.id())] = part;
      is_in_block_[to_index(node.id())] = is_inside;
      if (!runs.empty() && node.id() == runs[part].last) is_inside = false;
      if (node.is_call()) weights_[part] += work_of(forward, node);
    }
  }

  // A model without blocks is one part.
  [[nodiscard]] std::size_t size() const { return weights_.size(); }
  [[nodiscard]] std::size_t part_of(NodeId node) const { return parts_[to_index(node)]; }
  [[nodiscard]] bool is_in_block(NodeId node) const { return is_in_block_[to_index(node)]; }
  // The block of each part.
  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }

  // The first part of each of `count` stages.
  [[nodiscard]] std::vector<std::size_t> cut_into(std::size_t count) const {
    if (count == 1) return {0};
    require<Error>(!paths_.empty(),
                   "the model has no numbered modules with parameters, and so no blocks to make stages of");
    const std::string_view holder = before_last(paths_.front(), ".");
    require<Error>(size() >= count, holder.empty() ? "the model" : holder, " has ", size(),
                   has_joined_blocks_ ? " blocks and checkpoints" : " blocks", ", too few for ", count, " stages");
    return even_runs(weights_, count);
  }

 private:
  // It depends on sizes alone, so that all ranks agree whatever they run on.
  static double work_of(const AnyGraph& forward, AnyNode call) {
    if (call.op().work() == Work::None || call.outputs().empty()) return 0;
    std::vector<MetaTensor> operands;
    forward.gather_metadata(call.op_operands(), operands);
    for (MetaTensor& operand : operands) {
      if (is_floating_point(operand.dtype)) operand.dtype = DType::Float32;
    }
    return static_cast<double>(call.op().flops(operands).value_or(0)) + static_cast<double>(call.output().numel());
  }

  // By node.
  std::vector<std::size_t> parts_;
  std::vector<bool> is_in_block_;
  // By part.
  std::vector<double> weights_;
  std::vector<std::string> paths_;
  bool has_joined_blocks_ = false;
};

class StageAssignment {
 public:
  StageAssignment(const AnyGraph& forward, const ModelBlocks& blocks, std::size_t count) : paths_(count) {
    if (count == 1) return;
    const std::vector<std::size_t> firsts = chain_.emplace(forward, blocks).cut_into(count);
    for (std::size_t part = 0; part < chain_->size(); ++part) {
      stages_.push_back(to_index(std::ranges::upper_bound(firsts, part) - firsts.begin() - 1));
      paths_[stages_.back()].push_back(chain_->paths()[part]);
    }
  }

  [[nodiscard]] std::size_t count() const { return paths_.size(); }
  // That of a node of the forward graph.
  [[nodiscard]] std::size_t stage_of(NodeId node) const { return chain_ ? stages_[chain_->part_of(node)] : 0; }
  // The blocks of a stage of a pipeline.
  [[nodiscard]] const std::vector<std::string>& blocks_of(std::size_t stage) const { return paths_[stage]; }

 private:
  std::optional<BlockChain> chain_;
  // By part.
  std::vector<std::size_t> stages_;
  std::vector<std::vector<std::string>> paths_;
};

}  // namespace metafx::detail
