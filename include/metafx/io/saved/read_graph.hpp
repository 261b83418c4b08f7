#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <metafx/analysis/ties.hpp>
#include <metafx/io/json/outlined_text.hpp>
#include <metafx/io/saved/read_options.hpp>
#include <metafx/io/saved/read_values.hpp>
#include <metafx/io/saved/versions.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ir/node_table.hpp>
#include <metafx/op/op_table.hpp>
#include <metafx/step/step.hpp>
#include <metafx/support/file.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail::saved {

// From the ids in a file to those of the loaded graph.
using Ids = std::unordered_map<Int, NodeId>;

class GraphReader {
 public:
  // `origins` has the ids of the forward graph that belongs to this one. Without it, origins stay as they are.
  GraphReader(Json source, OutlinedText& whole, const OpTable& table, const Ids* origins = nullptr)
      : table_(&table), origins_(origins) {
    read_regions(member(source, "regions"));
    for (const Json node : items(member(source, "layer_state"))) layer_state_.emplace(text(member(node, "name")), node);
    const std::size_t count = nodes_of(source).size() + layer_state_.size();
    graph_.reserve(count);
    ids_.reserve(count);
    storages_.reserve(count);
    for (const Json number : nodes_of(source)) whole.with_item(number, [&](Json node) { read_node(node); });
    read_program_facts(source);
    read_step_facts(source);
    verify(graph_);
  }

  [[nodiscard]] const Ids& ids() const { return ids_; }
  AnyGraph take() { return std::move(graph_); }

 private:
  void read_regions(Json list) {
    std::vector<std::optional<std::uint32_t>> parents;
    for (const Json region : items(list)) {
      graph_.add_region({named<RegionKind, 2>(member(region, "kind"))});
      const auto parent = optional_member(region, "parent");
      parents.push_back(parent ? std::optional(position(*parent)) : std::nullopt);
    }
    for (std::optional<std::uint32_t> outer : parents) {
      for (int depth = 1; outer && *outer < parents.size(); outer = parents[*outer]) {
        require<Error>(++depth <= deepest_region, "a region is inside itself, or more than ", deepest_region, " deep");
      }
    }
    for (std::uint32_t id = 0; id < parents.size(); ++id) {
      if (parents[id]) graph_.set_parent(RegionId{id}, RegionId{*parents[id]});
    }
  }

  Value read_value(Json value) {
    const std::string_view name = text(member(value, "node"));
    if (const auto waiting = layer_state_.extract(name)) {
      require<Error>(items(member(waiting.mapped(), "args")).size() == 0, "the file is malformed: '", name,
                     "' has operands");
      read_node(waiting.mapped());
    }
    const NodeId found = by_name_.get(names_.intern(name));
    require<Error>(found != NodeId::None, "the file is malformed: '", name, "' is read before it is defined");
    return {found, position(member(value, "index"))};
  }

  static Value read_body_value(Json value) {
    if (const auto operand = optional_member(value, "operand")) return Body::operand(position(*operand));
    return Body::result(position(member(value, "call")), position(member(value, "index")));
  }

  std::vector<Operand> read_operands(Json list, bool is_in_body) {
    std::vector<Operand> operands;
    for (const Json operand : items(list)) {
      if (operand.is_null() || is_number(operand)) {
        operands.push_back(operand.is_null() ? Operand() : Operand(number(operand)));
      } else {
        operands.emplace_back(is_in_body ? read_body_value(operand) : read_value(operand));
      }
    }
    return operands;
  }

  // Operands were saved in the op's own order, so binding must not move them.
  [[nodiscard]] AnyOp read_op(Json call, const std::vector<Operand>& operands) const {
    Opaque spelled{.name = std::string(text(member(call, "function"))),
                   .overload = std::string(text(member(call, "overload")))};
    for (const auto [name, value] : members(member(call, "kwargs"))) {
      const auto* range = std::get_if<OperandRange>(
          &spelled.arguments.emplace_back(Argument{std::string(name), attribute(value)}).value);
      require<Error>(range == nullptr || range->first + range->count <= operands.size(),
                     "the file is malformed: argument '", name, "' lacks its operands");
    }
    std::vector<Operand> bound = operands;
    AnyOp op = table_->bind(spelled, bound);
    const bool is_in_order =
        bound.size() <= operands.size() && std::equal(bound.begin(), bound.end(), operands.begin());
    require<Error>(is_in_order, "the file is malformed: the operands of ", spelled.name, " are not in its order");
    return op;
  }

  std::vector<Body::Call> read_calls(Json source) {
    std::vector<Body::Call> calls;
    for (const Json call : items(member(source, "calls"))) {
      std::vector<Operand> operands = read_operands(member(call, "args"), true);
      AnyOp op = read_op(call, operands);
      require<Error>(op.accepts(operands.size()), "the file is malformed: ", op.name(), " has too many operands");
      calls.push_back({std::move(op), std::move(operands), mode(call)});
    }
    return calls;
  }

  Body read_body(Json source) {
    Body body{read_calls(source), read_operands(member(source, "results"), true)};
    require<Error>(!body.calls.empty(), "the file is malformed: a body has no calls");
    if (const auto derivative = optional_member(source, "derivative")) {
      body.derivative = {position(member(*derivative, "outputs")), read_calls(*derivative),
                         read_operands(member(*derivative, "gradients"), true)};
    }
    return body;
  }

  static NodeKind read_kind(Json node) {
    const std::string_view opcode = text(member(node, "op"));
    const std::string_view target = path(member(node, "target"));
    const auto role = optional_member(node, "role") ? named<Role, 7>(member(node, "role")) : Role::Input;
    for (const NodeKind kind :
         std::initializer_list<NodeKind>{Placeholder{target, role}, GetAttr{target, role}, CallFunction{}, CallMethod{},
                                         CallModule{target}, Output{}}) {
      if (opcode_of(kind) == opcode) return kind;
    }
    fail_at(member(node, "op"), '\'', opcode,
            "' is no kind of node: there are placeholder, get_attr, call_function, call_method, call_module, output");
  }

  std::optional<std::vector<MetaTensor>> read_outputs(Json node) {
    const auto list = optional_member(node, "outputs");
    if (!list) return std::nullopt;
    std::vector<MetaTensor> outputs;
    for (const Json source : items(*list)) {
      MetaTensor& output = outputs.emplace_back(tensor(source));
      if (!output.defined()) continue;
      StorageId& storage = storages_[integer(member(source, "storage"))];
      if (storage == StorageId::New) storage = graph_.new_storage();
      output.storage = storage;
    }
    return outputs;
  }

  static NodeId look_up(Json object, std::string_view key, const Ids* ids) {
    const auto id = optional_member(object, key);
    if (!id || ids == nullptr) return id ? NodeId{position(*id)} : NodeId::None;
    const auto found = ids->find(integer(*id));
    return found != ids->end() ? found->second : NodeId::None;
  }

  void read_node(Json node) {
    const std::string_view name = text(member(node, "name"));
    NodeOptions options{.name = name,
                        .module = path(member(node, "module")),
                        .mode = mode(node),
                        .origin = look_up(node, "origin", origins_)};
    if (const auto phase = optional_member(node, "phase")) options.phase = named<Phase, 5>(*phase);
    if (const auto region = optional_member(node, "region")) options.region = RegionId{position(*region)};
    std::optional<Body> body;
    if (const auto source = optional_member(node, "body")) options.body = &body.emplace(read_body(*source));

    std::vector<Operand> operands = read_operands(member(node, "args"), false);
    AnyOp op = optional_member(node, "function") ? read_op(node, operands) : AnyOp();
    const NodeId id = graph_.add(read_kind(node), std::move(op), std::move(operands), read_outputs(node), options);
    require<Error>(std::exchange(by_name_[names_.intern(name)], id) == NodeId::None,
                   "the file is malformed: two nodes are called '", name, "'");
    ids_.emplace(integer(member(node, "id")), id);
  }

  void read_program_facts(Json source) {
    Annotations& facts = graph_.annotations();
    for (const Json shape : items(member(source, "input_shapes"))) facts.input_shapes.push_back(dims(shape));
    for (const Json keys : items(member(source, "result_paths"))) {
      facts.result_paths.emplace_back();
      for (const Json key : items(keys)) facts.result_paths.back().emplace_back(text(key));
    }
    facts.lost_gradients = texts(source, "lost_gradients");
    facts.ops_without_rule = texts(source, "ops_without_rule");
    facts.assumptions = texts(source, "assumptions");
    facts.upper_bound = flag(source, "upper_bound");
    for (const Json parameter : items(member(source, "unread_parameters"))) {
      facts.unread_parameters.push_back(
          {std::string(text(member(parameter, "name"))), tensor(member(parameter, "tensor"))});
    }
    if (const auto list = optional_member(source, "idle_state")) {
      for (const Json idle : items(*list)) {
        facts.idle_state.push_back({std::string(text(member(idle, "name"))), tensor(member(idle, "tensor")),
                                    named<Role, 3>(member(idle, "role"))});
      }
    } else {
      // A file without that list does not say which of its unread parameters are tied.
      std::vector<IdleTensor> unread;
      unread.reserve(facts.unread_parameters.size());
      for (const auto& [name, parameter] : facts.unread_parameters) unread.push_back({name, parameter});
      add_unless_tied(graph_, unread);
    }
    for (const Json module : items(member(source, "modules"))) {
      facts.modules.push_back({std::string(path(member(module, "path"))), std::string(text(member(module, "type"))),
                               boolean(member(module, "is_builtin")), boolean(member(module, "has_state")),
                               boolean(member(module, "is_sequential"))});
    }
  }

  void read_step_facts(Json source) {
    Annotations& facts = graph_.annotations();
    const auto value_in = [&](Json item) { return read_value(member(item, "value")); };
    for (const Json hold : items(member(source, "holds")))
      facts.holds.push_back({value_in(hold), look_up(hold, "until", &ids_)});
    for (const Json save : items(member(source, "saves")))
      facts.saves.push_back({value_in(save), look_up(save, "by", origins_)});
    for (const Json gradient : items(member(source, "gradients"))) {
      facts.gradients.push_back({value_in(gradient), look_up(gradient, "of", &ids_)});
    }
    for (const Json output : items(member(source, "model_outputs"))) facts.model_outputs.push_back(read_value(output));
    if (const auto redraws = optional_member(source, "redraws")) {
      for (const Json redraw : items(*redraws))
        facts.redraws.push_back({look_up(redraw, "node", &ids_), look_up(redraw, "of", &ids_)});
    }
  }

  static constexpr int deepest_region = 256;

  const OpTable* table_;
  const Ids* origins_;
  AnyGraph graph_;
  Ids ids_;
  // The file's, which need not be valid identifiers.
  NameTable names_;
  IdMap<NameId, NodeId> by_name_{NodeId::None};
  std::unordered_map<std::string_view, Json> layer_state_;
  std::unordered_map<Int, StorageId> storages_;
};

}  // namespace metafx::detail::saved
