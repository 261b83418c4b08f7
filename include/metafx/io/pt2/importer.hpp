#pragma once

// Walks the graphs of an exported program, and inlines its blocks and branches.

#include <array>
#include <functional>
#include <map>
#include <metafx/io/pt2/calls.hpp>
#include <metafx/io/pt2/modules.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail::pt2 {

struct Choice {
  bool takes_true = true;
  bool is_certain = true;
};

struct Context : CallContext {
  // The type of device on which the program was exported.
  std::string_view device{};
  ModuleStacks modules{};
  // By where a cond is in the file. Without it, nested ones would be weighed again at every level.
  std::map<const char*, Choice> choices{};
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

  // A no_grad or autocast block is inlined, and its nodes remember the mode.
  void add_higher_order(const Site& site, std::string_view name, NodeOptions options) {
    const std::vector<Json> arguments = arguments_of(site.node);
    const auto argument = [&](std::size_t position) {
      require<Error>(position < arguments.size(), "the program is malformed: ", name, " lacks arguments");
      return alternative(arguments[position]).value;
    };
    const auto operands_after = [&](std::size_t position) {
      std::vector<Binding> operands;
      for (++position; position < arguments.size(); ++position)
        append_resolved(operands, arguments[position], *site.scope);
      return operands;
    };
    // It stands for a custom op that writes to its operands, and returns copies of those too.
    if (name.starts_with("auto_functionalized"))
      return add_node(site, {call_named(text(argument(0))).name, std::string(name)}, options);

    std::vector<Binding> results;
    if (name == "cond") {
      const std::array branches{argument(1), argument(2)};
      results = add_cond(site, resolve(arguments[0], *site.scope), branches, operands_after(2), options);
    } else if (name == "wrap_with_autocast") {
      apply_autocast(argument(0), argument(1), argument(2), options.mode);
      results = add_block(argument(4), operands_after(4), options);
    } else {
      require<Error>(name == "wrap_with_set_grad_enabled", place_of(options.module, name, name),
                     ": this higher-order op is not supported");
      options.mode.grad_enabled = boolean(argument(0));
      results = add_block(argument(1), operands_after(1), options);
    }
    define(site.names, results, *site.scope);
  }

  std::vector<Binding> add_block(Json block, std::span<const Binding> operands, const NodeOptions& options) {
    const Json graph = member(block, "graph");
    Scope scope;
    for (const Json input : items(member(graph, "inputs"))) {
      require<Error>(!operands.empty(), "the program is malformed: a block lacks arguments");
      scope[name_in(input).value_or("")] = operands.front();
      operands = operands.subspan(1);
    }
    return add_graph(graph, std::move(scope), options);
  }

  // Where no dtype is given, `lower` is that of a None.
  void apply_autocast(Json device, Json lower, Json is_enabled, Mode& mode) const {
    if (context_->device != "meta" && text(device) != context_->device) return;
    const DType usual = text(device) == "cuda" ? DType::Float16 : DType::BFloat16;
    const DType precision = lower.is_int64() ? dtype(lower) : usual;
    mode.autocast = boolean(is_enabled) && precision != DType::Float32 ? std::optional(precision) : std::nullopt;
    mode.autocast_disabled = !mode.autocast;
  }

  std::vector<Binding> add_cond(const Site& site, const Binding& predicate, const std::array<Json, 2>& branches,
                                std::span<const Binding> operands, const NodeOptions& options) {
    const bool is_known = std::holds_alternative<Scalar>(predicate);
    const bool takes_true =
        is_known ? size_arithmetic::truth(exact(predicate)) : takes_true_as_costlier(site, branches, operands, options);
    std::vector<Binding> results = add_block(branches[takes_true ? 0 : 1], operands, options);
    // For all that is known, the model needs the weights of the other branch too.
    if (is_known) return results;
    for (const Binding& operand : operands) {
      State* const* state = std::get_if<State*>(&operand);
      if (state != nullptr && !(*state)->value)
        add_call({.name = "alias", .arguments = {{"self", OperandRange{0}}}}, {operand_of(operand)},
                 {.module = options.module});
    }
    return results;
  }

  bool takes_true_as_costlier(const Site& site, const std::array<Json, 2>& branches, std::span<const Binding> operands,
                              const NodeOptions& options) {
    const std::string place = concat("torch.cond", options.module.empty() ? "" : " in ", options.module);
    require<Error>(!context_->is_to_run, place,
                   ": its branch depends on data, and a graph holds only one: it can be profiled, but not run");
    const char* const position = std::to_address(text(member(site.node, "target")).begin());
    if (!context_->choices.contains(position)) {
      const KnownCost if_true = cost_of(branches[0], operands, options);
      const KnownCost if_false = cost_of(branches[1], operands, options);
      const auto weight = [](const KnownCost& known) { return std::pair(known.cost.flops, known.cost.bytes_moved); };
      const bool takes_true = weight(if_true) >= weight(if_false);
      context_->choices[position] = {takes_true, (takes_true ? if_false : if_true).is_complete};
    }
    const auto [takes_true, is_certain] = context_->choices.at(position);
    graph_->annotations().upper_bound = true;
    add_once(graph_->annotations().assumptions,
             concat(place, " takes its ", takes_true ? "true" : "false", " branch, whose forward is the costlier",
                    is_certain ? "" : " as far as costs are known", ". The other may need more memory."));
    return takes_true;
  }

  KnownCost cost_of(Json branch, std::span<const Binding> operands, const NodeOptions& options) {
    AnyGraph alone;
    std::vector<Binding> inputs(operands.begin(), operands.end());
    for (Binding& input : inputs) {
      if (!std::holds_alternative<Value>(input) && !std::holds_alternative<State*>(input)) continue;
      MetaTensor tensor = std::holds_alternative<Value>(input) ? graph_->metadata(std::get<Value>(input))
                                                               : std::get<State*>(input)->tensor;
      tensor.storage = StorageId::New;
      tensor.requires_grad = false;
      input = alone.placeholder("input", tensor);
    }
    Importer(alone, *context_).add_block(branch, inputs, options);
    alone.output({});
    return context_->cost_of_branch(alone);
  }

  AnyGraph* graph_;
  Context* context_;
};

}  // namespace metafx::detail::pt2
