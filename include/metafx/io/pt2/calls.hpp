#pragma once

// Adds the calls of an exported program to a graph. Sizes are computed on the way, so none is symbolic after.

#include <functional>
#include <metafx/io/pt2/bounds.hpp>
#include <metafx/io/pt2/counted_split.hpp>
#include <metafx/io/pt2/import_options.hpp>
#include <metafx/io/pt2/known_scalars.hpp>
#include <metafx/io/pt2/size_calls.hpp>
#include <metafx/io/pt2/transforms.hpp>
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
  const Constants* constants = nullptr;
  Course* course = nullptr;
};

// "torch.cond in layers.0", for a message.
inline std::string in_module(std::string_view what, const NodeOptions& options) {
  return concat(what, options.module.empty() ? "" : " in ", options.module);
}

inline constexpr std::string_view operators_prefix = "torch.ops.";

// "torch.ops.aten.add.Tensor" is the overload "Tensor" of "add".
inline Opaque call_named(std::string_view target) {
  if (auto marker = transform_marker(target)) return {.name = std::move(*marker)};
  if (!target.starts_with(operators_prefix)) return {.name = std::string(after_last(target, ".")), .overload = ""};
  target.remove_prefix(operators_prefix.size());
  const std::string_view library = take_until(target, ".");
  const std::string_view name = take_until(target, ".");
  return {.name = library == "aten" ? std::string(name) : concat(library, "::", name), .overload = std::string(target)};
}

class CallImporter {
 public:
  CallImporter(AnyGraph& graph, const CallContext& context)
      : graph_(&graph), context_(&context), known_(graph, *context.constants) {}

  KnownScalars& known() { return known_; }

  void add_node(const Site& site, const Opaque& call, NodeOptions options) {
    if (site.names.size() == 1) options.name = site.names[0];
    try {
      define(site.names, results_of(site, call, options), *site.scope);
    } catch (Error& error) {
      error.prepend(place_of(options.module, options.name.empty() ? call.name : options.name, call.name));
      throw;
    }
  }

  Value add_call(const Opaque& call, std::vector<Operand> operands, const NodeOptions& options,
                 const Site* site = nullptr) {
    AnyOp op = context_->table->bind(call, operands);
    std::vector<MetaTensor> results;
    graph_->gather_metadata(operands, operand_metadata_);
    if (marker_of(op).empty()) {
      infer_or_read(op, options.mode, site, results);
    } else {
      results = logical_results(call, operand_metadata_);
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

  void infer_or_read(const AnyOp& op, Mode mode, const Site* site, std::vector<MetaTensor>& results) {
    try {
      infer_call(op, mode, operand_metadata_, results, context_->fallback);
    } catch (const Error& error) {
      const bool has_no_rule = dynamic_cast<const MissingRuleError*>(&error) != nullptr;
      // Under autocast LibTorch was asked, though the op may be another library's.
      if (has_no_rule && op.is_typed()) return op.infer(operand_metadata_, results, mode.grad_enabled);
      // To run, a call needs no rule.
      if (site == nullptr || !needs_fallback(op, mode) || !(has_no_rule || context_->is_to_run)) throw;
      results = recorded_results(*site, mode, error);
      if (has_no_rule) note_without_rule(op.name());
    }
  }

  [[nodiscard]] std::vector<MetaTensor> recorded_results(const Site& site, Mode mode, const Error& lack) const {
    const bool has_gradient = mode.grad_enabled && std::ranges::any_of(operand_metadata_, &MetaTensor::requires_grad);
    std::vector<MetaTensor> results;
    try {
      for (const std::string_view name : site.names) {
        MetaTensor& result = results.emplace_back(
            site.records->has_tensor(name) ? tensor(site.records->tensor(name), context_->symbols) : MetaTensor{});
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
    if (kind.ends_with("_tensors") || kind == "as_string_to_argument") {
      std::vector<Binding> list;
      append_resolved(list, argument, scope);
      if (kind == "as_string_to_argument") std::erase_if(list, std::not_fn(is_tensor));
      for (const Binding& item : list) operands.push_back(operand_of(item));
      return OperandRange{first, operands.size() - first, true};
    }
    if (kind == "as_sym_ints" || kind == "as_sym_floats" || kind == "as_sym_bools") {
      return numbers(value, [&](Json item) { return number_for(name, resolve(item, scope)); });
    }
    if (kind == "as_int" || kind == "as_float" || kind == "as_bool" || kind == "as_complex" ||
        kind.starts_with("as_sym_"))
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
    if (kind == "as_layout" || kind == "as_none") return {};
    // Only custom ops take the rest, such as lists of strings or of lists, and objects. They stay as text.
    return simdjson::minify(kind == "as_graph" ? member(value, "name") : value);
  }

  std::vector<Binding> results_of(const Site& site, const Opaque& named, const NodeOptions& options) {
    const std::string& name = named.name;
    if (name == "_print" || name.starts_with("profiler::") || name.starts_with("sym_constrain_range"))
      return std::vector<Binding>(site.names.size());
    if (name == "item" || name == "_local_scalar_dense") return {item(site)};
    if (named.overload.empty() || name.starts_with("sym_") || name == "_assert_scalar")
      return {compute_size(site, name, [this](const Binding& tensor) { return graph_->metadata(operand_of(tensor)); })};

    if (name == "split_with_sizes" || name == "tensor_split") fix_split(site, name == "tensor_split", options);

    Opaque call = named;
    std::vector<Operand> operands;
    add_arguments(site, call, operands);
    // A decomposed program returns the new running statistics, but writing those back would upset autograd, which has
    // saved the old ones. So they are updated in place again, as they were in the model.
    const bool returns_statistics = name == "_native_batch_norm_legit_functional";
    if (returns_statistics) call.name = "native_batch_norm";
    const AnyNode added = graph_->node(add_call(call, std::move(operands), options, &site).node);

    std::vector<Binding> results;
    for (std::uint32_t i = 0; i < added.outputs().size(); ++i) {
      // An op without a rule may return a number or an object.
      const bool is_no_tensor =
          added.is<Opaque>() && !added.output(i).defined() && !site.records->has_tensor(site.names[i]);
      results.push_back(is_no_tensor ? Binding(FromData{}) : added.value(i));
    }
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

  // A higher-order op passes on arguments without their names.
  void add_arguments(const Site& site, Opaque& call, std::vector<Operand>& operands) {
    const bool lacks_names = site.first_argument > 0 && context_->argument_names;
    const std::vector<std::string> formals = lacks_names ? context_->argument_names(call) : std::vector<std::string>();
    for (std::size_t position = 0; const Json input : items(member(site.node, "inputs"))) {
      if (position++ < site.first_argument) continue;
      std::string_view name = text(member(input, "name"));
      if (name.empty() && call.arguments.size() < formals.size()) name = formals[call.arguments.size()];
      call.arguments.push_back({std::string(name), attribute(name, member(input, "arg"), *site.scope, operands)});
    }
  }

  void fix_split(const Site& site, bool is_at_offsets, const NodeOptions& options) {
    const std::vector<Json> arguments = arguments_of(site.node);
    if (context_->is_to_run || arguments.size() < 2 || alternative(arguments[1]).kind != "as_sym_ints") return;
    const Int dim = arguments.size() > 2 ? exact(resolve(arguments[2], *site.scope)).to_int() : 0;
    const Int total = graph_->metadata(operand_of(resolve(arguments[0], *site.scope))).size(dim);
    const auto fix_numbers = is_at_offsets ? &fix_offsets : &fix_counts;
    if (fix_numbers(site, alternative(arguments[1]).value, total, *context_->course)) {
      add_once(graph_->annotations().assumptions,
               concat("The counts of ", in_module("a split", options),
                      " depend on data. One part gets as much as it can, whichever makes each total largest."));
    }
  }

  Binding item(const Site& site) {
    const std::vector<Json> arguments = arguments_of(site.node);
    const Binding tensor = arguments.empty() ? Binding() : resolve(arguments.front(), *site.scope);
    if (const auto value = known_[operand_of(tensor)]) return *value;
    if (result_kind(site) != "as_sym_int") return FromData{.is_floating_point = result_kind(site) == "as_sym_float"};
    return item_of(site.records->integer(site.names[0]), context_->ranges, context_->symbols);
  }

  AnyGraph* graph_;
  const CallContext* context_;
  KnownScalars known_;
  std::vector<MetaTensor> operand_metadata_;
};

}  // namespace metafx::detail::pt2
