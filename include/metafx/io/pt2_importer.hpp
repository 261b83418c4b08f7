#pragma once

// Turns the nodes of an exported program into a graph. Sizes are computed as it goes, so none is symbolic after.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <metafx/io/pt2_json.hpp>
#include <metafx/io/pt2_modules.hpp>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/fallback_rule.hpp>
#include <metafx/op/op_table.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace metafx::detail::pt2 {

using AnyFallback = std::function<void(const AnyOp&, Mode, MetaTensors, std::vector<MetaTensor>&)>;

// A parameter, buffer or constant. Its node is added just before its first use.
struct State {
  std::string_view path;
  Role role = Role::Parameter;
  MetaTensor tensor{};
  std::optional<Value> value{};
};

// What a name in the file stands for.
using Binding = std::variant<std::monostate, Value, Scalar, State*>;
using Scope = std::unordered_map<std::string_view, Binding>;

class Importer {
 public:
  // `device` is the type of device on which the program was exported. `to_run` is given for a graph that is to run.
  Importer(AnyGraph& graph, const OpTable& table, AnyFallback fallback, std::string_view device,
           std::optional<SymbolValues> to_run)
      : graph_(&graph), table_(&table), fallback_(std::move(fallback)), device_(device), to_run_(std::move(to_run)) {}

  // Adds the nodes of `graph`, whose inputs are in `scope`, and returns its outputs.
  std::vector<Binding> add_graph(Json graph, Scope scope, const NodeOptions& outer = {}) {
    for (const Json node : items(member(graph, "nodes"))) {
      current_graph_ = graph;
      NodeOptions options = outer;
      options.module = modules_.path_of(node).value_or(outer.module);
      const std::string_view target = text(member(node, "target"));
      if (target.starts_with(higher_order)) {
        add_block(node, target.substr(higher_order.size()), scope, options);
      } else {
        add_node(node, target, scope, options);
      }
    }
    std::vector<Binding> outputs;
    for (const Json output : items(member(graph, "outputs"))) outputs.push_back(resolve(output, scope));
    return outputs;
  }

  Operand operand_of(const Binding& binding) {
    return std::visit(Overloaded{[](std::monostate) { return Operand(); },
                                 [](const auto& value_or_number) { return Operand(value_or_number); },
                                 [this](State* state) { return Operand(value_of(*state)); }},
                      binding);
  }

  Value add_call(const Opaque& call, std::vector<Operand> operands, const NodeOptions& options,
                 std::optional<Json> node = {}) {
    AnyOp op = table_->bind(call, operands);
    std::vector<MetaTensor> results;
    graph_->gather_metadata(operands, operand_metadata_);
    try {
      infer_call(op, options.mode, operand_metadata_, results, fallback_);
    } catch (const Error&) {
      // To run, a call needs no rule.
      if (!to_run_ || !node || !needs_fallback(op, options.mode)) throw;
      results = recorded_results(*node);
    }
    return {graph_->add(CallFunction{}, std::move(op), std::move(operands), std::move(results), options)};
  }

  [[nodiscard]] const ModuleStacks& modules() const { return modules_; }

 private:
  static constexpr std::string_view operators = "torch.ops.";
  static constexpr std::string_view higher_order = "torch.ops.higher_order.";

  [[nodiscard]] std::vector<MetaTensor> recorded_results(Json node) const {
    std::vector<MetaTensor> results;
    for (const std::string_view name : result_names(node)) {
      results.push_back(name.empty() ? MetaTensor{}
                                     : tensor(member(member(current_graph_, "tensor_values"), name), *to_run_));
    }
    return results;
  }

  // Such a size is known here only by its upper bound. Export names its symbol u0, u1 and so on.
  void refuse_size_from_data(Json argument) const {
    const auto name = to_run_ ? name_in(argument) : std::nullopt;
    const auto recorded = name ? optional_member(member(current_graph_, "sym_int_values"), *name) : std::nullopt;
    if (!recorded || alternative(*recorded).kind != "as_expr") return;
    require<Error>(text(member(alternative(*recorded).value, "expr_str")).find("Symbol('u") == std::string_view::npos,
                   "it is given a size that depends on data, which a graph cannot compute as it runs");
  }

  [[nodiscard]] Scalar attribute_number(Json argument, const Scope& scope) const {
    refuse_size_from_data(argument);
    return number(argument, scope);
  }

  Value value_of(State& state) {
    if (!state.value) {
      state.value = {graph_->add(GetAttr{state.path, state.role}, {}, {}, std::vector{state.tensor},
                                 {.module = before_last(state.path, ".")})};
    }
    return *state.value;
  }

  static Binding look_up(std::string_view name, const Scope& scope) {
    const auto found = scope.find(name);
    require<Error>(found != scope.end(), "the program is malformed: '", name, "' is read before it is defined");
    return found->second;
  }

  // The name that an argument refers to, unless it is a literal.
  static std::optional<std::string_view> name_in(Json argument) {
    const auto [kind, value] = alternative(argument);
    if (kind == "as_tensor") return text(member(value, "name"));
    if (kind == "as_name") return text(value);
    const bool is_wrapper =
        kind == "as_sym_int" || kind == "as_sym_bool" || kind == "as_sym_float" || kind == "as_optional_tensor";
    return is_wrapper ? name_in(value) : std::nullopt;
  }

  static Binding resolve(Json argument, const Scope& scope) {
    if (const auto name = name_in(argument)) return look_up(*name, scope);
    const auto [kind, value] = alternative(argument);
    if (kind == "as_int") return Scalar(integer(value));
    if (kind == "as_float") return Scalar(floating_point(value));
    if (kind == "as_bool") return Scalar(boolean(value));
    return kind.starts_with("as_sym_") ? resolve(value, scope) : Binding();
  }

  static Scalar number(Json argument, const Scope& scope) {
    const Binding binding = resolve(argument, scope);
    require<Error>(std::holds_alternative<Scalar>(binding), "the program is malformed: a number was expected");
    return std::get<Scalar>(binding);
  }

  template <class Convert>
  static std::vector<Scalar> numbers(Json list, Convert convert) {
    std::vector<Scalar> converted;
    for (const Json item : items(list)) converted.emplace_back(convert(item));
    return converted;
  }

  Attribute attribute(Json argument, const Scope& scope, std::vector<Operand>& operands) {
    const auto [kind, value] = alternative(argument);
    const std::size_t first = operands.size();
    if (kind == "as_tensor" || kind == "as_optional_tensor") {
      operands.push_back(operand_of(resolve(argument, scope)));
      return OperandRange{first};
    }
    if (kind == "as_tensors" || kind == "as_optional_tensors") {
      for (const Json item : items(value)) {
        operands.push_back(
            operand_of(kind == "as_tensors" ? look_up(text(member(item, "name")), scope) : resolve(item, scope)));
      }
      return OperandRange{first, operands.size() - first, true};
    }
    if (kind == "as_sym_ints" || kind == "as_sym_floats" || kind == "as_sym_bools") {
      return numbers(value, [&](Json item) { return attribute_number(item, scope); });
    }
    if (kind == "as_int" || kind == "as_float" || kind == "as_bool" || kind.starts_with("as_sym_"))
      return attribute_number(argument, scope);
    return literal(kind, value);
  }

  static Attribute literal(std::string_view kind, Json value) {
    if (kind == "as_ints") return numbers(value, integer);
    if (kind == "as_floats") return numbers(value, floating_point);
    if (kind == "as_bools") return numbers(value, boolean);
    if (kind == "as_string") return std::string(text(value));
    if (kind == "as_scalar_type") return dtype(value);
    if (kind == "as_memory_format") return memory_format(value);
    if (kind == "as_device") return Device::CPU;  // wherever it was exported, it is read for the CPU
    if (kind == "as_layout") require_strided(value);
    require<Error>(kind == "as_layout" || kind == "as_none", "an argument of the kind '", kind, "' is not supported");
    return {};
  }

  static std::vector<Json> arguments_of(Json node) {
    std::vector<Json> arguments;
    for (const Json input : items(member(node, "inputs"))) arguments.push_back(member(input, "arg"));
    return arguments;
  }

  // The name of each result, with lists flattened. A result that is None has an empty one.
  static std::vector<std::string_view> result_names(Json node) {
    std::vector<std::string_view> names;
    for (const Json output : items(member(node, "outputs"))) {
      const auto [kind, value] = alternative(output);
      if (kind != "as_tensors") {
        names.push_back(name_in(output).value_or(""));
        continue;
      }
      for (const Json item : items(value)) names.push_back(text(member(item, "name")));
    }
    return names;
  }

  static void define(Json node, std::span<const Binding> results, Scope& scope) {
    const std::vector<std::string_view> names = result_names(node);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      require<Error>(i < results.size(), "the program reads ", names.size(), " results, but at these sizes there are ",
                     results.size());
      scope[names[i]] = results[i];
    }
  }

  // "torch.ops.aten.add.Tensor" is the overload "Tensor" of "add".
  static Opaque call_named(std::string_view target) {
    if (!target.starts_with(operators)) return {.name = std::string(after_last(target, ".")), .overload = ""};
    target.remove_prefix(operators.size());
    const std::string_view library = take_until(target, ".");
    const std::string_view name = take_until(target, ".");
    return {.name = library == "aten" ? std::string(name) : concat(library, "::", name),
            .overload = std::string(target)};
  }

  void add_node(Json node, std::string_view target, Scope& scope, NodeOptions options) {
    Opaque call = call_named(target);
    const std::vector<std::string_view> names = result_names(node);
    if (names.size() == 1) options.name = names[0];
    try {
      define(node, results_of(node, call, scope, options), scope);
    } catch (const Error& error) {
      const std::string message = concat(
          place_of(options.module, options.name.empty() ? call.name : options.name, call.name), ": ", error.what());
      dynamic_cast<const ShapeError*>(&error) != nullptr ? fail<ShapeError>(message) : fail(message);
    }
  }

  std::vector<Binding> results_of(Json node, Opaque& call, const Scope& scope, const NodeOptions& options) {
    if (call.overload.empty() || call.name.starts_with("sym_") || call.name == "_assert_scalar") {
      return {compute_size(call.name, arguments_of(node), scope)};
    }
    std::vector<Operand> operands;
    for (const Json input : items(member(node, "inputs"))) {
      call.arguments.push_back(
          {std::string(text(member(input, "name"))), attribute(member(input, "arg"), scope, operands)});
    }
    if (call.name == "_native_batch_norm_legit_functional") return add_batch_norm(call, std::move(operands), options);
    const Value first = add_call(call, std::move(operands), options, node);
    std::vector<Binding> results;
    for (std::uint32_t i = 0; i < graph_->node(first.node).outputs().size(); ++i)
      results.emplace_back(first.sibling(i));
    return results;
  }

  // A decomposed program returns the new running statistics, but writing those back would upset autograd, which has
  // saved the old ones. So they are updated in place again, as they were in the model.
  std::vector<Binding> add_batch_norm(Opaque call, std::vector<Operand> operands, const NodeOptions& options) {
    call.name = "native_batch_norm";
    const Value first = add_call(call, std::move(operands), options);
    std::vector<Binding> results{first, first.sibling(1), first.sibling(2)};
    for (const Operand& statistic : graph_->node(first.node).operands() | std::views::drop(3)) {
      results.push_back(statistic.value() ? Binding(*statistic.value()) : Binding());
    }
    return results;
  }

  Binding compute_size(std::string_view name, const std::vector<Json>& arguments, const Scope& scope) {
    if (name.starts_with("sym_constrain_range")) return {};
    require<Error>(!arguments.empty(), "the program is malformed: an argument was expected");
    if (name == "_assert_scalar") {
      require(size_arithmetic::truth(number(arguments.front(), scope)),
              "the program does not allow these sizes: ", text(alternative(arguments.back()).value));
      return {};
    }
    if (alternative(arguments[0]).kind == "as_tensor") {
      const MetaTensor tensor = graph_->metadata(operand_of(resolve(arguments[0], scope)));
      if (name == "sym_numel") return Scalar(tensor.numel());
      if (name == "sym_storage_offset") return Scalar(tensor.storage_offset);
      if (name == "sym_size") return Scalar(tensor.size(number(arguments.back(), scope).to_int()));
      if (name == "sym_stride") return Scalar(tensor.stride(number(arguments.back(), scope).to_int()));
      fail("this query of a tensor is not supported");
    }
    std::vector<Scalar> values;
    values.reserve(arguments.size());
    for (const Json argument : arguments) values.push_back(number(argument, scope));
    return apply_size_function(name, values);
  }

  // A no_grad or autocast block is inlined, and its nodes remember the mode.
  void add_block(Json node, std::string_view name, Scope& scope, NodeOptions options) {
    const std::vector<Json> arguments = arguments_of(node);
    const bool is_autocast = name == "wrap_with_autocast";
    require<Error>(is_autocast || name == "wrap_with_set_grad_enabled", place_of(options.module, name, name),
                   ": this higher-order op is not supported");
    const std::size_t settings = is_autocast ? 4 : 1;
    require<Error>(arguments.size() > settings, "the program is malformed: ", name, " lacks arguments");
    if (is_autocast) {
      apply_autocast(arguments, options.mode);
    } else {
      options.mode.grad_enabled = boolean(alternative(arguments[0]).value);
    }

    const Json body = member(alternative(arguments[settings]).value, "graph");
    Scope inner;
    std::size_t next = settings + 1;
    for (const Json input : items(member(body, "inputs"))) {
      require<Error>(next < arguments.size(), "the program is malformed: ", name, " lacks arguments");
      inner[name_in(input).value_or("")] = resolve(arguments[next++], scope);
    }
    define(node, add_graph(body, std::move(inner), options), scope);
  }

  // The arguments are the device type, the dtype, and whether autocast is enabled.
  void apply_autocast(const std::vector<Json>& arguments, Mode& mode) const {
    if (device_ != "meta" && text(alternative(arguments[0]).value) != device_) return;
    const auto [kind, value] = alternative(arguments[1]);
    const DType lower = kind == "as_none" ? DType::BFloat16 : dtype(value);
    mode.autocast =
        boolean(alternative(arguments[2]).value) && lower != DType::Float32 ? std::optional(lower) : std::nullopt;
    mode.autocast_disabled = !mode.autocast;
  }

  AnyGraph* graph_;
  const OpTable* table_;
  AnyFallback fallback_;
  std::string_view device_;
  std::optional<SymbolValues> to_run_;
  Json current_graph_;
  ModuleStacks modules_;
  std::vector<MetaTensor> operand_metadata_;
};

}  // namespace metafx::detail::pt2
