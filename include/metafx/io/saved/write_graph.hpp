#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <metafx/io/json/write_options.hpp>
#include <metafx/io/json/write_tensors.hpp>
#include <metafx/io/saved/versions.hpp>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/step/step.hpp>
#include <metafx/support/output_kind.hpp>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace metafx {

namespace detail {

// The format is described in docs/formats.md.
class GraphJson {
 public:
  GraphJson(const AnyGraph& graph, JsonWriter& json) : graph_(&graph), json_(&json) {}

  void write_members() {
    std::vector<AnyNode> shown;
    std::vector<AnyNode> layer_state;
    for (const AnyNode node : graph_->all_nodes()) (node.is_layer_state() ? layer_state : shown).push_back(node);
    json_->key("nodes").array(shown, [&](AnyNode node) { write_node(node); });
    json_->key("layer_state").array(layer_state, [&](AnyNode node) { write_node(node); });
    write_regions();
    write_program_facts(graph_->annotations());
    write_step_facts(graph_->annotations());
    const auto write_graph = [&](const AnyGraph& other) {
      json_->object([&] { GraphJson(other, *json_).write_members(); });
    };
    if (!graph_->other_cases().empty()) json_->key("other_cases").array(graph_->other_cases(), write_graph);
    if (const AnyGraph* other = graph_->with_cross_entropy()) {
      json_->key("with_cross_entropy");
      write_graph(*other);
    }
  }

 private:
  void tagged(std::string_view tag, const auto& value) {
    json_->object([&] { json_->key(tag).value(value); });
  }

  void write(Scalar number) {
    if (number.is_complex()) {
      const std::array<Scalar, 2> parts{number.to_double(), number.imaginary()};
      return json_->object([&] { json_->key("complex").array(parts, [&](Scalar part) { write(part); }); });
    }
    if (number.is_floating_point() && !std::isfinite(number.to_double()))
      return tagged("float", concat(number.to_double()));
    json_->literal(concat(number));
  }

  void write(Value value) {
    json_->object([&] {
      json_->key("node").value(graph_->node(value.node).name());
      json_->key("index").value(value.index);
    });
  }

  void write_body_value(Value value) {
    if (value.node == NodeId{0}) return tagged("operand", value.index);
    json_->object([&] {
      json_->key("call").value(to_index(value.node) - 1);
      json_->key("index").value(value.index);
    });
  }

  void write_operands(std::string_view key, std::span<const Operand> operands, bool is_in_body) {
    json_->key(key).array(operands, [&](const Operand& operand) {
      if (const auto value = operand.value()) return is_in_body ? write_body_value(*value) : write(*value);
      operand.number() ? write(*operand.number()) : json_->literal("null");
    });
  }

  void write_attribute(const Attribute& attribute) {
    std::visit(
        Overloaded{[&](std::monostate) { json_->literal("null"); }, [&](Scalar number) { write(number); },
                   [&](const std::vector<Scalar>& list) { json_->array(list, [&](Scalar number) { write(number); }); },
                   [&](const std::string& text) { json_->value(text); },
                   [&](DType dtype) { tagged("dtype", name_of(dtype)); },
                   [&](MemoryFormat format) { tagged("memory_format", concat(format)); },
                   [&](Device device) { tagged("device", concat(device)); },
                   [&](OperandRange range) {
                     json_->object([&] {
                       json_->key("operand").value(range.first);
                       if (range.is_list) json_->key("count").value(range.count);
                     });
                   }},
        attribute);
  }

  void write_call_members(const AnyOp& op, std::size_t operand_count, Mode mode) {
    const Opaque call = op.spelled(operand_count);
    json_->key("function").value(call.name);
    json_->key("overload").value(call.overload);
    json_->key("kwargs").object([&] {
      for (const auto& [name, value] : call.arguments) {
        json_->key(name);
        write_attribute(value);
      }
    });
    if (!mode.grad_enabled) json_->key("grad_enabled").value(false);
    if (mode.autocast) json_->key("autocast").value(name_of(*mode.autocast));
    if (mode.autocast_disabled) json_->key("autocast_disabled").value(true);
    if (mode.cuda_autocast) json_->key("cuda_autocast").value(name_of(*mode.cuda_autocast));
  }

  void write_calls(const std::vector<Body::Call>& calls) {
    json_->key("calls").array(calls, [&](const Body::Call& call) {
      json_->object([&] {
        write_operands("args", call.operands, true);
        write_call_members(call.op, call.operands.size(), call.mode);
      });
    });
  }

  void write_body(const Body& body) {
    json_->object([&] {
      write_calls(body.calls);
      write_operands("results", body.results, true);
      if (!body.has_derivative()) return;
      json_->key("derivative").object([&] {
        json_->key("outputs").value(body.derivative.outputs);
        write_calls(body.derivative.calls);
        write_operands("gradients", body.derivative.gradients, true);
      });
    });
  }

  void write(const MetaTensor& tensor) {
    json_->object([&] {
      write_tensor_members(*json_, tensor);
      json_->key("storage").value(static_cast<std::size_t>(tensor.storage));
      json_->key("storage_offset").value(tensor.storage_offset);
      json_->key("storage_bytes").value(tensor.storage_bytes);
      json_->key("device").value(tensor.device == Device::CPU ? "cpu" : "cuda");
      json_->key("requires_grad").value(tensor.requires_grad);
    });
  }

  void write_node(AnyNode node) {
    json_->object([&] {
      json_->key("name").value(node.name());
      json_->key("op").value(opcode_of(node.kind()));
      json_->key("target").value(node.target());
      json_->key("id").value(to_index(node.id()));
      json_->key("module").value(node.module());
      if (const auto role = node.role()) json_->key("role").value(name_of(*role));
      write_operands("args", node.operands(), false);
      if (node.is_call()) write_call_members(node.op(), node.op_operands().size(), node.mode());
      if (node.body() != nullptr) {
        json_->key("body");
        write_body(*node.body());
      }
      if (node.phase() != Phase::Forward) json_->key("phase").value(name_of(node.phase()));
      if (node.origin() != NodeId::None) json_->key("origin").value(to_index(node.origin()));
      if (node.region() != RegionId::None) json_->key("region").value(static_cast<std::size_t>(node.region()));
      if (node.has_metadata() && (graph_->has_metadata() || !node.is_call())) {
        json_->key("outputs").array(node.outputs(), [&](const MetaTensor& tensor) { write(tensor); });
      }
    });
  }

  void write_regions() {
    const std::vector<std::string> names = region_names(*graph_);
    auto name = names.begin();
    json_->key("regions").array(graph_->regions(), [&](const Region& region) {
      json_->object([&] {
        json_->key("name").value(*name++);
        json_->key("kind").value(name_of(region.kind));
        if (region.parent != RegionId::None) json_->key("parent").value(static_cast<std::size_t>(region.parent));
      });
    });
  }

  void write_program_facts(const Annotations& facts) {
    json_->key("input_shapes").array(facts.input_shapes, [&](const Dims& shape) { json_->array(shape); });
    json_->key("result_paths").array(facts.result_paths, [&](const ResultPath& path) { json_->array(path); });
    json_->key("lost_gradients").array(facts.lost_gradients);
    if (!facts.ops_without_rule.empty()) json_->key("ops_without_rule").array(facts.ops_without_rule);
    if (facts.upper_bound) json_->key("upper_bound").value(true);
    if (!facts.assumptions.empty()) json_->key("assumptions").array(facts.assumptions);
    json_->key("unread_parameters").array(facts.unread_parameters, [&](const NamedTensor& parameter) {
      json_->object([&] {
        json_->key("name").value(parameter.name);
        json_->key("tensor");
        write(parameter.tensor);
      });
    });
    if (!facts.unread_parameters.empty() || !facts.idle_state.empty()) {
      json_->key("idle_state").array(facts.idle_state, [&](const IdleTensor& idle) {
        json_->object([&] {
          json_->key("name").value(idle.name);
          json_->key("role").value(name_of(idle.role));
          json_->key("tensor");
          write(idle.tensor);
        });
      });
    }
    json_->key("modules").array(facts.modules, [&](const ModuleInfo& module) {
      json_->object([&] {
        json_->key("path").value(module.path);
        json_->key("type").value(module.type);
        json_->key("is_builtin").value(module.is_builtin);
        json_->key("has_state").value(module.has_state);
        json_->key("is_sequential").value(module.is_sequential);
      });
    });
  }

  // Each item is a value and the id of a node. Those whose value was erased are left out.
  template <class Item>
  void write_pairs(std::string_view key, std::vector<Item> items, std::string_view id_key, const auto& id_of) {
    std::erase_if(items, [&](const Item& item) { return !graph_->contains(item.value.node); });
    json_->key(key).array(items, [&](const Item& item) {
      json_->object([&] {
        json_->key("value");
        write(item.value);
        if (id_of(item) != NodeId::None) json_->key(id_key).value(to_index(id_of(item)));
      });
    });
  }

  void write_step_facts(const Annotations& facts) {
    write_pairs("holds", facts.holds, "until", [&](const Hold& hold) { return graph_->surviving(hold.until); });
    write_pairs("saves", facts.saves, "by", [](const Save& save) { return save.by; });
    write_pairs("gradients", facts.gradients, "of", [](const Gradient& gradient) { return gradient.of; });
    std::vector<Value> outputs = facts.model_outputs;
    std::erase_if(outputs, [&](Value output) { return !graph_->contains(output.node); });
    json_->key("model_outputs").array(outputs, [&](Value output) { write(output); });
    if (facts.redraws.empty()) return;
    json_->key("redraws").array(facts.redraws, [&](const Redraw& redraw) {
      json_->object([&] {
        json_->key("node").value(to_index(redraw.node));
        json_->key("of").value(to_index(redraw.of));
      });
    });
  }

  const AnyGraph* graph_;
  JsonWriter* json_;
};

inline void write_document(std::ostream& out, std::string_view format, std::size_t broken_levels,
                           const auto& write_members) {
  JsonWriter json(out, broken_levels);
  json.object([&] {
    json.key("format").value(format);
    json.key("version").value(graph_format_version);
    write_members(json);
  });
  out << '\n';
}

}  // namespace detail

/// Writes all of `graph` as JSON, without weights.
inline void write_json(const AnyGraph& graph, std::ostream& out) {
  detail::write_document(out, "metafx-graph", 2,
                         [&](detail::JsonWriter& json) { detail::GraphJson(graph, json).write_members(); });
}

/// Writes both graphs of `step` as JSON.
inline void write_json(detail::StepView step, std::ostream& out) {
  detail::write_document(out, "metafx-step", 3, [&](detail::JsonWriter& json) {
    detail::write_options(json.key("options"), *step.options);
    json.key("forward").object([&] { detail::GraphJson(*step.forward, json).write_members(); });
    json.key("joint").object([&] { detail::GraphJson(*step.joint, json).write_members(); });
  });
}

/// Saves a graph for `load_graph`. If that fails, `file` is as it was.
inline void save_graph(const AnyGraph& graph, const std::filesystem::path& file) {
  verify(graph);
  detail::save_output(file, detail::graph_output, [&](std::ostream& out) { write_json(graph, out); });
}

/// Saves a step for `load_step`. If that fails, `file` is as it was.
inline void save_step(detail::StepView step, const std::filesystem::path& file) {
  verify(*step.forward);
  verify(*step.joint);
  detail::save_output(file, detail::step_output, [&](std::ostream& out) { write_json(step, out); });
}

}  // namespace metafx
