#pragma once

// Unrolls the loops of an exported program into what a Python loop would run.

#include <functional>
#include <metafx/io/pt2/calls.hpp>
#include <span>
#include <string>
#include <vector>

namespace metafx::detail::pt2 {

// Adds the nodes of a subgraph for these operands, and returns its results.
using Subgraph = std::function<std::vector<Binding>(std::span<const Binding>)>;

class Loops {
 public:
  Loops(CallImporter& importer, AnyGraph& graph, const NodeOptions& options, bool is_to_run)
      : importer_(&importer), graph_(&graph), options_(options), is_to_run_(is_to_run) {}

  // `body` takes the carry, a slice of each sequence and `shared`. It returns the next carry, and a slice of each
  // result. A map is a scan with no carry.
  [[nodiscard]] std::vector<Binding> scan(const Subgraph& body, std::vector<Binding> carry,
                                          std::span<const Binding> sequences, std::span<const Binding> shared) const {
    std::vector<NodeId> slices;
    for (const Binding& sequence : sequences) {
      const Opaque unbind{.name = "unbind", .overload = "int", .arguments = {{"self", OperandRange{0}}}};
      slices.push_back(importer_->add_call(unbind, {importer_->operand_of(sequence)}, options_).node);
    }
    const std::size_t length = slices.empty() ? 0 : graph_->node(slices.front()).outputs().size();
    require<Error>(length > 0, in_module("a scan or map", options_),
                   " has no steps, so the sizes of its results are not known");

    std::vector<std::vector<Operand>> results;
    for (std::uint32_t step = 0; step < length; ++step) {
      std::vector<Binding> operands = carry;
      for (const NodeId sequence : slices) operands.emplace_back(Value{sequence, step});
      operands.insert(operands.end(), shared.begin(), shared.end());
      const std::vector<Binding> made = body(operands);
      require<Error>(made.size() >= carry.size(), in_module("a scan", options_), " returns less than its carry");
      std::copy_n(made.begin(), carry.size(), carry.begin());
      results.resize(made.size() - carry.size());
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i].push_back(importer_->operand_of(made[carry.size() + i]));
    }
    for (const std::vector<Operand>& result : results) carry.push_back(stacked(result));
    return carry;
  }

  // Both subgraphs take the carry and `shared`.
  [[nodiscard]] std::vector<Binding> while_loop(const Subgraph& condition, const Subgraph& body,
                                                std::vector<Binding> carry, std::span<const Binding> shared) const {
    for (int step = 0; step <= most_steps; ++step) {
      std::vector<Binding> operands = carry;
      operands.insert(operands.end(), shared.begin(), shared.end());
      if (!goes_on(condition(operands))) return carry;
      carry = body(operands);
    }
    fail(in_module("while_loop", options_), " runs more often than the limit of ", most_steps, " times");
  }

 private:
  static constexpr int most_steps = 100'000;

  [[nodiscard]] Binding stacked(const std::vector<Operand>& slices) const {
    if (!slices.front().value()) return {};
    return importer_->add_call({.name = "stack", .arguments = {{"tensors", OperandRange{0, slices.size(), true}}}},
                               slices, options_);
  }

  [[nodiscard]] bool goes_on(std::span<const Binding> answer) const {
    const Operand condition = answer.empty() ? Operand() : importer_->operand_of(answer.front());
    const std::optional<bool> may_hold = importer_->known().may_hold(condition);
    require<Error>(
        may_hold.has_value(), in_module("while_loop", options_),
        ": how often it runs depends on data, and has no bound: add a counter to its condition, as in (i < 100) & ...");
    if (!*may_hold || importer_->known()[condition]) return *may_hold;
    require<Error>(!is_to_run_, in_module("while_loop", options_),
                   ": how often it runs depends on data: it can be profiled, but not run");
    graph_->annotations().upper_bound = true;
    return true;
  }

  CallImporter* importer_;
  AnyGraph* graph_;
  NodeOptions options_;
  bool is_to_run_;
};

}  // namespace metafx::detail::pt2
