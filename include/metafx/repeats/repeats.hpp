#pragma once

// A large model is one block many times. Of a run of equal blocks, three tell all that a step does with the run.

#include <algorithm>
#include <cstddef>
#include <metafx/repeats/node_sequence.hpp>
#include <metafx/sharding/model_blocks.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx::detail {

// Where a node of the shortened graph is. The block in the middle stands for all that were left out.
enum class Zone : std::uint8_t { Before, First, Middle, Last, After };

// The longest run of equal blocks in a forward graph, which must outlive it.
class Repeats {
 public:
  // Nothing, if too few blocks would be left out to be worth it.
  static std::optional<Repeats> of(const AnyGraph& forward) {
    if (!forward.has_metadata()) return std::nullopt;
    std::vector<AnyNode> nodes;
    nodes.reserve(forward.size());
    for (const AnyNode node : forward.all_nodes()) nodes.push_back(node);
    Repeats repeats(NodeSequence(forward, std::move(nodes)));
    repeats.find_longest_run(repeats.block_starts(ModelBlocks(forward)));
    if (repeats.count_ < least_count || !repeats.is_read_only_at_its_end() || repeats.has_regions())
      return std::nullopt;
    repeats.shorten(forward);
    return repeats;
  }

  // The ids of its nodes are their positions.
  [[nodiscard]] const AnyGraph& shortened() const { return shortened_; }
  [[nodiscard]] std::size_t left_out() const { return count_ - kept; }
  // The nodes of one block.
  [[nodiscard]] std::size_t period() const { return period_; }

  [[nodiscard]] Zone zone_of(NodeId shortened_node) const {
    const std::size_t position = to_index(shortened_node);
    return position < begin_ ? Zone::Before : static_cast<Zone>(1 + std::min((position - begin_) / period_, kept));
  }

  // The node of the whole graph that is so many `blocks` after the place of one in the shortened graph.
  [[nodiscard]] AnyNode original(NodeId shortened_node, std::size_t blocks) const {
    return nodes_[to_index(shortened_node) + (blocks * period_)];
  }

  // The node of the shortened graph that stands for one of the whole.
  [[nodiscard]] NodeId stand_in(NodeId original_node) const {
    const std::size_t position = nodes_.position_of(original_node);
    const std::size_t middle = begin_ + period_;
    const std::size_t blocks = position < middle ? 0 : std::min((position - middle) / period_, left_out());
    return static_cast<NodeId>(position - (blocks * period_));
  }

 private:
  static constexpr std::size_t kept = 3;
  static constexpr std::size_t least_count = 6;

  explicit Repeats(NodeSequence nodes) : nodes_(std::move(nodes)) {}

  // A block begins with the parameters of its first call.
  [[nodiscard]] std::vector<std::size_t> block_starts(const ModelBlocks& blocks) const {
    std::vector<std::size_t> starts;
    std::size_t after_call = 0;
    for (std::size_t position = 0; position < nodes_.size() && starts.size() < blocks.paths().size(); ++position) {
      if (!nodes_[position].is_call()) continue;
      if (is_within(nodes_[position].module(), blocks.paths()[starts.size()])) starts.push_back(after_call);
      after_call = position + 1;
    }
    return starts;
  }

  // The first and the last block stay out, since autograd treats them differently.
  void find_longest_run(const std::vector<std::size_t>& starts) {
    for (std::size_t first = 1, end = 2; first + 1 < starts.size(); first = end++) {
      const std::size_t period = starts[first + 1] - starts[first];
      while (end + 1 < starts.size() && starts[end + 1] - starts[end] == period &&
             repeats_block_before(starts[end], period, starts[first]))
        ++end;
      if ((end - first) * period <= count_ * period_) continue;
      begin_ = starts[first];
      period_ = period;
      count_ = end - first;
    }
  }

  // A block may refer to itself, to the block before it, and to what precedes the run.
  [[nodiscard]] bool repeats_block_before(std::size_t start, std::size_t period, std::size_t run_start) const {
    const auto corresponds = [&](std::size_t earlier, std::size_t later) {
      return later < run_start ? later == earlier : later == earlier + period && later + period >= start;
    };
    std::vector<std::size_t> earlier;
    std::vector<std::size_t> later;
    for (std::size_t position = start; position < start + period; ++position) {
      nodes_.gather_references(position - period, earlier);
      nodes_.gather_references(position, later);
      if (!nodes_.are_alike(position - period, position) || !std::ranges::equal(earlier, later, corresponds))
        return false;
    }
    return true;
  }

  [[nodiscard]] bool is_read_only_at_its_end() const {
    const std::size_t last_block = begin_ + ((count_ - 1) * period_);
    std::vector<std::size_t> references;
    for (std::size_t position = last_block + period_; position < nodes_.size(); ++position) {
      nodes_.gather_references(position, references);
      if (std::ranges::any_of(references, [&](std::size_t to) { return to >= begin_ && to < last_block; }))
        return false;
    }
    return true;
  }

  [[nodiscard]] bool has_regions() const {
    for (std::size_t position = begin_; position < begin_ + (count_ * period_); ++position) {
      if (nodes_[position].region() != RegionId::None) return true;
    }
    return false;
  }

  void shorten(const AnyGraph& forward) {
    for (const Region& region : forward.regions()) shortened_.add_region({region.kind});
    for (std::uint32_t id = 0; const Region& region : forward.regions())
      shortened_.set_parent(RegionId{id++}, region.parent);
    const std::size_t gap = left_out() * period_;
    const std::size_t gap_start = begin_ + ((kept - 1) * period_);
    const auto moved = [&](std::size_t position) {
      return static_cast<NodeId>(position < gap_start ? position : position - gap);
    };
    shortened_.reserve(nodes_.size() - gap);
    for (std::size_t position = 0; position < nodes_.size(); ++position) {
      if (position == gap_start) position += gap;
      nodes_.copy(position, shortened_, nodes_[position].kind(), nodes_[position].options(), moved);
    }
    shortened_.annotations() = forward.annotations();
    shortened_.annotations().holds.clear();
  }

  NodeSequence nodes_;
  // The run: its first position, the nodes of a block, and its blocks.
  std::size_t begin_ = 0;
  std::size_t period_ = 0;
  std::size_t count_ = 0;
  AnyGraph shortened_;
};

}  // namespace metafx::detail
