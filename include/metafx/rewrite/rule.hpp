#pragma once

#include <concepts>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/rewrite/pattern.hpp>
#include <metafx/rewrite/rewriter.hpp>
#include <metafx/trace/trace.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

// Returns the number of replacements.
template <Pattern P, class Replacement>
std::size_t apply_rule(std::derived_from<AnyGraph> auto& graph, const P& wanted, const Replacement& replacement,
                       RewriteOptions options) {
  Rewriter rewriter(graph, std::move(options));
  std::size_t count = 0;
  for (const AnyNode node : graph.nodes()) {
    const std::optional<Match> found = match(wanted, graph, node);
    if (!found) continue;
    const auto build = [&](ProxyTracer& tracer) { return replacement(found->traced_by(tracer)); };
    count += rewriter.replace(node, build, found->calls().subspan(1)) ? 1U : 0U;
  }
  rewriter.finish();
  return count;
}

// Matches the calls of a small graph, attributes and all. Its placeholders are captures.
class GraphPattern {
 public:
  explicit GraphPattern(AnyGraph graph) : graph_(std::move(graph)) {
    const std::span<const Operand> results = graph_.results();
    require<Error>(results.size() == 1 && graph_.node(results[0].value()->node).is_call(),
                   "a pattern must return the result of one call");
    for (const AnyNode node : graph_.all_nodes()) {
      require<Error>(!node.is<GetAttr>(), "a pattern cannot have parameters: take ", node.name(), " as an argument");
      require<Error>(!node.is<Placeholder>() || !node.uses().empty(), "a pattern must use each of its arguments");
      if (node.is<Placeholder>()) inputs_.push_back(node.name());
    }
  }

  [[nodiscard]] std::string_view input(std::size_t position) const { return inputs_[position]; }

  bool match(const Operand& operand, Match& match, const auto& rest) const {
    return match_all({{graph_.results()[0], operand}}, match, rest);
  }

 private:
  // An operand of the pattern, and the one that it must match.
  using Goal = std::pair<Operand, Operand>;

  bool match_all(std::vector<Goal> goals, Match& match, const auto& rest) const {
    if (goals.empty()) return rest();
    const Goal goal = goals.back();
    goals.pop_back();
    const auto wanted = goal.first.value();
    const auto given = goal.second.value();
    if (!wanted) return Literal{goal.first}.match(goal.second, match, Always()) && match_all(goals, match, rest);
    if (!given) return false;

    const AnyNode model = graph_.node(wanted->node);
    const AnyNode node = match.graph().node(given->node);
    if (!model.is_call())
      return match.with_capture(model.name(), *given, [&]() -> bool { return match_all(goals, match, rest); });
    if (!node.is_call() || wanted->index != given->index || !is_same_call(model, node)) return false;
    const auto with_operands = [&](bool is_swapped) -> bool {
      std::vector<Goal> more = goals;
      for (std::size_t i = 0; i < model.operands().size(); ++i)
        more.emplace_back(model.operands()[i], node.operands()[is_swapped ? 1 - i : i]);
      return match_all(std::move(more), match, rest);
    };
    return match.with_call(node.id(),
                           [&]() -> bool { return with_operands(false) || (commutes(node) && with_operands(true)); });
  }

  static bool is_same_call(AnyNode model, AnyNode node) {
    return model.op() == node.op() && model.operands().size() == node.operands().size();
  }

  AnyGraph graph_;
  std::vector<std::string_view> inputs_;
};

}  // namespace detail

/// A pass that replaces each match of `wanted` by what `replacement(match)` returns, where a `Rewriter` allows it. An
/// absent `Proxy` leaves the match alone.
template <detail::Pattern P, std::invocable<const Match&> Replacement>
auto rule(P wanted, Replacement replacement, RewriteOptions options = {}) {
  return [wanted = std::move(wanted), replacement = std::move(replacement),
          options = std::move(options)](std::derived_from<AnyGraph> auto& graph) -> bool {
    return detail::apply_rule(graph, wanted, replacement, options) > 0;
  };
}

/// Replaces what `wanted` computes by what `replacement` does, as torch.fx does, and returns how often. Both take the
/// same proxies. Attributes must be equal to match.
template <class Wanted, class Replacement>
std::size_t replace_pattern(std::derived_from<AnyGraph> auto& graph, const Wanted& wanted,
                            const Replacement& replacement, RewriteOptions options = {}) {
  const detail::GraphPattern model(trace(wanted));
  const auto build = [&](const Match& found) {
    return [&]<std::size_t... Position>(std::index_sequence<Position...>) -> Proxy {
      return replacement(found[model.input(Position)]...);
    }(std::make_index_sequence<detail::input_count<Wanted>()>());
  };
  return detail::apply_rule(graph, model, build, std::move(options));
}

}  // namespace metafx
