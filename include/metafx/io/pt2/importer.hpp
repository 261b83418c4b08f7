#pragma once

// Walks the graphs of an exported program, and inlines its blocks, branches and loops.

#include <algorithm>
#include <array>
#include <metafx/io/pt2/autocast_blocks.hpp>
#include <metafx/io/pt2/calls.hpp>
#include <metafx/io/pt2/loops.hpp>
#include <metafx/io/pt2/modules.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail::pt2 {

struct Context : CallContext {
  AutocastBlocks autocast{};
  ModuleStacks modules{};
  SourceLines lines{};
};

class Importer : public CallImporter {
 public:
  Importer(AnyGraph& graph, Context& context) : CallImporter(graph, context), graph_(&graph), context_(&context) {}

  // Adds the nodes of `graph`, whose inputs are in `scope`, and returns its outputs.
  std::vector<Binding> add_graph(Json graph, Scope scope, const NodeOptions& outer = {}) {
    Records records(graph);
    for (const Json node : nodes_of(graph)) {
      NodeOptions options = outer;
      options.module = context_->modules.path_of(node).value_or(outer.module);
      if (const std::string_view line = context_->lines.line_of(node); !line.empty()) options.source = line;
      const Site site{node, result_names(node), &scope, &records};
      const std::string_view target = text(member(node, "target"));
      if (target.starts_with(higher_order)) {
        add_higher_order(site, target.substr(higher_order.size()), options);
      } else {
        add_node(site, call_named(target), options);
      }
    }
    std::vector<Binding> outputs;
    for (const Json output : items(member(graph, "outputs"))) outputs.push_back(resolve(output, scope));
    return outputs;
  }

 private:
  static constexpr std::string_view higher_order = "torch.ops.higher_order.";
  // These only call the graph that they are given first.
  static constexpr auto wrappers = std::to_array<std::string_view>(
      {"hints_wrapper", "invoke_quant", "invoke_subgraph", "strict_mode", "tag_activation_checkpoint", "wrap"});

  static Json argument_at(const Site& site, std::size_t position) {
    const std::vector<Json> arguments = arguments_of(site.node);
    if (position >= arguments.size()) fail_at(site.node, text(member(site.node, "target")), " lacks arguments");
    return arguments[position];
  }

  static Json value_at(const Site& site, std::size_t position) {
    return alternative(argument_at(site, position)).value;
  }

  static std::vector<Binding> operands_at(const Site& site, std::size_t position) {
    std::vector<Binding> operands;
    append_resolved(operands, argument_at(site, position), *site.scope);
    return operands;
  }

  // A name among them, such as `invoke_subgraph` has, is no operand.
  static std::vector<Binding> operands_after(const Site& site, std::size_t position) {
    std::vector<Binding> operands;
    for (const Json argument : arguments_of(site.node) | std::views::drop(position + 1)) {
      if (alternative(argument).kind != "as_string") append_resolved(operands, argument, *site.scope);
    }
    return operands;
  }

  // The graph that is argument `position`, as a function that inlines it.
  Subgraph subgraph_at(const Site& site, std::size_t position, const NodeOptions& options) {
    return [this, graph = member(value_at(site, position), "graph"), options](std::span<const Binding> operands) {
      Scope scope;
      for (const Json input : items(member(graph, "inputs"))) {
        if (operands.empty()) fail_at(input, "the subgraph is given no operand for this input");
        scope[name_in(input).value_or("")] = operands.front();
        operands = operands.subspan(1);
      }
      return add_graph(graph, std::move(scope), options);
    };
  }

  void add_higher_order(Site site, std::string_view name, const NodeOptions& options) {
    // It stands for a custom op that writes to its operands, and returns copies of those too.
    if (name.starts_with("auto_functionalized"))
      return add_node(site, {call_named(text(value_at(site, 0))).name, std::string(name)}, options);
    // The token that it takes and returns only orders it among its like, as the graph's own order does.
    if (name == "with_effects" && !site.names.empty()) {
      (*site.scope)[site.names.front()] = {};
      site.names.erase(site.names.begin());
      site.first_argument = 2;
      return add_node(site, call_named(text(value_at(site, 1))), options);
    }
    if (name == "print") return;
    const std::optional<std::vector<Binding>> results = inlined(site, name, options);
    if (!results) return add_node(site, {concat("higher_order::", name)}, options);
    define(site.names, *results, *site.scope);
  }

  // Nothing, if the op is not known. The nodes of a no_grad or autocast block remember its mode.
  std::optional<std::vector<Binding>> inlined(const Site& site, std::string_view name, NodeOptions options) {
    const auto call = [&](std::size_t position) {
      return subgraph_at(site, position, options)(operands_after(site, position));
    };
    if (name == "wrap_with_autocast") {
      options.mode = context_->autocast.mode_in(AutocastBlock(site.node), options.mode, graph_->annotations());
      return call(4);
    }
    if (name == "wrap_with_set_grad_enabled") {
      options.mode.grad_enabled = boolean(value_at(site, 0));
      return call(1);
    }
    if (std::ranges::find(wrappers, name) != wrappers.end()) return call(0);
    if (name == "cond") return add_cond(site, options);

    const Loops loops(*this, *graph_, options, context_->is_to_run);
    if (name == "scan")
      return loops.scan(subgraph_at(site, 0, options), operands_at(site, 1), operands_at(site, 2),
                        operands_at(site, 3));
    if (name == "map_impl")
      return loops.scan(subgraph_at(site, 0, options), {}, operands_at(site, 1), operands_at(site, 2));
    if (name != "while_loop") return std::nullopt;
    return loops.while_loop(subgraph_at(site, 0, options), subgraph_at(site, 1, options), operands_at(site, 2),
                            operands_at(site, 3));
  }

  std::vector<Binding> add_cond(const Site& site, const NodeOptions& options) {
    const std::vector<Binding> operands = operands_after(site, 2);
    const auto add_branch = [&](bool takes_true) { return subgraph_at(site, takes_true ? 1 : 2, options)(operands); };
    if (const auto predicate = known()[operand_of(resolve(argument_at(site, 0), *site.scope))])
      return add_branch(size_arithmetic::truth(*predicate));

    const std::string place = in_module("torch.cond", options);
    require<Error>(!context_->is_to_run, place,
                   ": its branch depends on data, and a graph holds only one: it can be profiled, but not run");
    const bool takes_true = context_->course->choice_at(site.node) == 0;
    std::vector<Binding> results = add_branch(takes_true);
    context_->course->note_fork(site.node, 2);
    graph_->annotations().upper_bound = true;
    add_once(graph_->annotations().assumptions,
             concat(place, " takes whichever branch makes each total largest. The rows show its ",
                    takes_true ? "true" : "false", " branch."));

    // The model needs the weights of the other branch too.
    for (const Binding& operand : operands) {
      State* const* state = std::get_if<State*>(&operand);
      if (state != nullptr && !(*state)->value)
        add_call({.name = "alias", .arguments = {{"self", OperandRange{0}}}}, {operand_of(operand)},
                 {.module = options.module});
    }
    return results;
  }

  AnyGraph* graph_;
  Context* context_;
};

}  // namespace metafx::detail::pt2
