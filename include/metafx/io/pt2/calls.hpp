#pragma once

// Adds the calls of an exported program to a graph. Sizes are computed on the way, so none is symbolic after.

#include <functional>
#include <metafx/io/pt2/bounds.hpp>
#include <metafx/io/pt2/import_options.hpp>
#include <metafx/ir/fallback_rule.hpp>
#include <metafx/ops/cuda.hpp>
#include <ranges>
#include <string>
#include <vector>

namespace metafx::detail::pt2 {

// What holds for every graph of one import.
struct CallContext : ImportOptions {
  SymbolValues symbols{};
  Json ranges{};
};

inline constexpr std::string_view operators_prefix = "torch.ops.";

// "torch.ops.aten.add.Tensor" is the overload "Tensor" of "add".
inline Opaque call_named(std::string_view target) {
  if (!target.starts_with(operators_prefix)) return {.name = std::string(after_last(target, ".")), .overload = ""};
  target.remove_prefix(operators_prefix.size());
  const std::string_view library = take_until(target, ".");
  const std::string_view name = take_until(target, ".");
  return {.name = library == "aten" ? std::string(name) : concat(library, "::", name), .overload = std::string(target)};
}

class CallImporter {
 public:
  CallImporter(AnyGraph& graph, const CallContext& context) : graph_(&graph), context_(&context) {}

  // A node of the file, with the names and records of the graph that it is in.
  struct Site {
    Json node;
    std::vector<std::string_view> names;
    Scope* scope;
    Records* records;
  };

  void add_node(const Site& site, const Opaque& call, NodeOptions options) {
    if (site.names.size() == 1) options.name = site.names[0];
    try {
      define(site.names, results_of(site, call, options), *site.scope);
    } catch (const Error& error) {
      const std::string message = concat(
          place_of(options.module, options.name.empty() ? call.name : options.name, call.name), ": ", error.what());
      dynamic_cast<const ShapeError*>(&error) != nullptr ? fail<ShapeError>(message) : fail(message);
    }
  }

  Value add_call(const Opaque& call, std::vector<Operand> operands, const NodeOptions& options,
                 const Site* site = nullptr) {
    AnyOp op = context_->table->bind(call, operands);
    std::vector<MetaTensor> results;
    graph_->gather_metadata(operands, operand_metadata_);
    try {
      infer_call(op, options.mode, operand_metadata_, results, context_->fallback);
    } catch (const Error& error) {
      // To run, a call needs no rule.
      const bool has_no_rule = dynamic_cast<const MissingRuleError*>(&error) != nullptr;
      if (site == nullptr || !needs_fallback(op, options.mode) || !(has_no_rule || context_->is_to_run)) throw;
      results = recorded_results(*site, options.mode, error);
      if (has_no_rule) note_without_rule(call.name);
    }
    if (site != nullptr) check_result_count(site->names.size(), results.size());
    return {graph_->add(CallFunction{}, std::move(op), std::move(operands), std::move(results), options)};
  }

  Operand operand_of(const Binding& binding) {
    return std::visit(
        Overloaded{[](const auto& /*none*/) { return Operand(); }, [](Value value) { return Operand(value); },
                   [](Scalar number) { return Operand(number); },
                   [this](State* state) { return Operand(value_of(*state)); }},
        binding);
  }

 private:
  Value value_of(State& state) {
    if (!state.value) {
      state.value = {graph_->add(GetAttr{state.path, state.role}, {}, {}, std::vector{state.tensor},
                                 {.module = before_last(state.path, ".")})};
    }
    return *state.value;
  }

  [[nodiscard]] std::vector<MetaTensor> recorded_results(const Site& site, Mode mode, const Error& lack) const {
    const bool has_gradient = mode.grad_enabled && std::ranges::any_of(operand_metadata_, &MetaTensor::requires_grad);
    std::vector<MetaTensor> results;
    try {
      for (const std::string_view name : site.names) {
        MetaTensor& result =
            results.emplace_back(name.empty() ? MetaTensor{} : tensor(site.records->tensor(name), context_->symbols));
        result.requires_grad = has_gradient && is_inexact(result.dtype);
      }
    } catch (const Error&) {
      fail(lack.what());
    }
    return results;
  }

  void note_without_rule(const std::string& name) {
    add_once(graph_->annotations().ops_without_rule, name);
    add_once(
        graph_->annotations().assumptions,
        name + " has no rule, so its results are as the file records them, and it keeps its operands for backward.");
  }

  Scalar number_for(std::string_view argument, const Binding& binding) {
    if (!is_from_data(binding)) return exact(binding);
    require<Error>(!context_->is_to_run,
                   "it is given a size that depends on data, which a graph cannot compute as it runs");
    const auto [value, decides_sizes] = costliest(std::get<FromData>(binding), argument);
    if (decides_sizes) graph_->annotations().upper_bound = true;
    return value;
  }

  Attribute attribute(std::string_view name, Json argument, const Scope& scope, std::vector<Operand>& operands) {
    const auto [kind, value] = alternative(argument);
    const std::size_t first = operands.size();
    if (kind == "as_tensor" || kind == "as_optional_tensor") {
      operands.push_back(operand_of(resolve(argument, scope)));
      return OperandRange{first};
    }
    if (kind == "as_tensors" || kind == "as_optional_tensors") {
      std::vector<Binding> list;
      append_resolved(list, argument, scope);
      for (const Binding& item : list) operands.push_back(operand_of(item));
      return OperandRange{first, operands.size() - first, true};
    }
    if (kind == "as_sym_ints" || kind == "as_sym_floats" || kind == "as_sym_bools") {
      return numbers(value, [&](Json item) { return number_for(name, resolve(item, scope)); });
    }
    if (kind == "as_int" || kind == "as_float" || kind == "as_bool" || kind.starts_with("as_sym_"))
      return number_for(name, resolve(argument, scope));
    return literal(kind, value);
  }

  template <class Convert>
  static std::vector<Scalar> numbers(Json list, Convert convert) {
    std::vector<Scalar> converted;
    for (const Json item : items(list)) converted.emplace_back(convert(item));
    return converted;
  }

  static Attribute literal(std::string_view kind, Json value) {
    if (kind == "as_ints") return numbers(value, integer);
    if (kind == "as_floats") return numbers(value, floating_point);
    if (kind == "as_bools") return numbers(value, boolean);
    if (kind == "as_string" || kind == "as_operator") return std::string(text(value));
    if (kind == "as_scalar_type") return dtype(value);
    if (kind == "as_memory_format") return memory_format(value);
    if (kind == "as_device") return Device::CPU;  // wherever it was exported, it is read for the CPU
    if (kind == "as_layout") require_strided(value);
    require<Error>(kind == "as_layout" || kind == "as_none", "an argument of the kind '", kind, "' is not supported");
    return {};
  }

  std::vector<Binding> results_of(const Site& site, const Opaque& named, const NodeOptions& options) {
    const std::string& name = named.name;
    if (name == "_print" || name.starts_with("profiler::") || name.starts_with("sym_constrain_range"))
      return std::vector<Binding>(site.names.size());
    if (name == "item" || name == "_local_scalar_dense") return {item(site)};
    if (named.overload.empty() || name.starts_with("sym_") || name == "_assert_scalar")
      return {compute_size(site, name)};

    Opaque call = named;
    std::vector<Operand> operands;
    for (const Json input : items(member(site.node, "inputs"))) {
      const std::string_view argument = text(member(input, "name"));
      call.arguments.push_back(
          {std::string(argument), attribute(argument, member(input, "arg"), *site.scope, operands)});
    }
    // A decomposed program returns the new running statistics, but writing those back would upset autograd, which has
    // saved the old ones. So they are updated in place again, as they were in the model.
    const bool returns_statistics = name == "_native_batch_norm_legit_functional";
    if (returns_statistics) call.name = "native_batch_norm";
    const AnyNode added = graph_->node(add_call(call, std::move(operands), options, &site).node);

    std::vector<Binding> results;
    for (std::uint32_t i = 0; i < added.outputs().size(); ++i) results.emplace_back(added.value(i));
    if (returns_statistics) {
      for (const Operand& statistic : added.operands() | std::views::drop(3)) {
        results.push_back(statistic.value() ? Binding(*statistic.value()) : Binding());
      }
    }
    if (returns_lengths(added.op())) {
      results.insert(results.begin() + position_of_lengths,
                     {Scalar(operand_metadata_[0].size(2)), Scalar(operand_metadata_[1].size(2))});
    }
    return results;
  }

  static std::string_view result_kind(const Site& site) {
    const JsonArray outputs = items(member(site.node, "outputs"));
    return outputs.size() == 1 && !site.names.empty() && !site.names[0].empty() ? alternative(*outputs.begin()).kind
                                                                                : "";
  }

  [[nodiscard]] Binding item(const Site& site) const {
    if (result_kind(site) != "as_sym_int") return FromData{.is_floating_point = result_kind(site) == "as_sym_float"};
    return item_of(site.records->integer(site.names[0]), context_->ranges, context_->symbols);
  }

  Binding compute_size(const Site& site, std::string_view function) {
    const std::vector<Json> arguments = arguments_of(site.node);
    require<Error>(!arguments.empty(), "the program is malformed: an argument was expected");
    if (function == "_assert_scalar") {
      const Binding holds = resolve(arguments.front(), *site.scope);
      require(is_from_data(holds) || size_arithmetic::truth(exact(holds)),
              "the program does not allow these sizes: ", text(alternative(arguments.back()).value));
      return {};
    }
    std::vector<Binding> given;
    for (const Json argument : arguments) append_resolved(given, argument, *site.scope);
    if (alternative(arguments[0]).kind == "as_tensor") {
      const Scalar answer = query(function, graph_->metadata(operand_of(given.at(0))), given.back());
      const bool is_bound = result_kind(site) == "as_sym_int" && site.records->has_integers() &&
                            is_from_data(site.records->integer(site.names[0]));
      return is_bound ? Binding(FromData{answer}) : answer;
    }
    if (std::ranges::any_of(given, [](const Binding& binding) { return is_from_data(binding); })) {
      return apply_to_bounds(function, given, result_kind(site) == "as_sym_float");
    }
    std::vector<Scalar> values(given.size());
    std::ranges::transform(given, values.begin(), &exact);
    return apply_size_function(function, values);
  }

  static Int query(std::string_view function, const MetaTensor& tensor, const Binding& dim) {
    if (function == "sym_numel") return tensor.numel();
    if (function == "sym_storage_offset") return tensor.storage_offset;
    if (function == "sym_size") return tensor.size(exact(dim).to_int());
    require<Error>(function == "sym_stride", "this query of a tensor is not supported");
    return tensor.stride(exact(dim).to_int());
  }

  AnyGraph* graph_;
  const CallContext* context_;
  std::vector<MetaTensor> operand_metadata_;
};

}  // namespace metafx::detail::pt2
