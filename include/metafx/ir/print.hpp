#pragma once

#include <cstddef>
#include <iostream>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/text_table.hpp>
#include <ostream>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace metafx {
namespace detail {

inline std::string operand_text(const AnyGraph& graph, const Operand& operand) {
  if (const auto number = operand.number()) return concat(*number);
  const auto value = operand.value();
  if (!value) return "none";
  const AnyNode source = graph.node(value->node);
  const bool one_of_several = value->index > 0 || (source.has_metadata() && source.outputs().size() > 1);
  return one_of_several ? concat(source.name(), '[', value->index, ']') : std::string(source.name());
}

inline std::string operands_text(const AnyGraph& graph, std::span<const Operand> operands) {
  std::vector<std::string> texts;
  for (const Operand& operand : operands) texts.push_back(operand_text(graph, operand));
  return join(texts);
}

struct ArgumentTexts {
  std::vector<std::string> operands;
  std::vector<std::string> attributes;
};

inline ArgumentTexts argument_texts(const AnyGraph& graph, AnyNode node) {
  if (!node.is_call()) return {{operands_text(graph, node.operands())}, {}};
  ArgumentTexts texts;
  for (const auto& [name, value] : node.op().spelled(node.operands().size()).arguments) {
    if (const auto* range = std::get_if<OperandRange>(&value)) {
      const std::string text = operands_text(graph, node.operands().subspan(range->first, range->count));
      texts.operands.push_back(range->is_list ? '[' + text + ']' : text);
    } else if (!std::holds_alternative<std::monostate>(value)) {
      texts.attributes.push_back(name + '=' + to_string(value));
    }
  }
  return texts;
}

}  // namespace detail

/// Prints a row per node: opcode, name, target, args, kwargs and results.
inline void print_tabular(const AnyGraph& graph, std::ostream& out = std::cout) {
  detail::TextTable table(std::vector(6, detail::TextTable::Align::Left));
  table.add_row({"opcode", "name", "target", "args", "kwargs", "results"});
  table.add_rule();
  for (const AnyNode node : graph.nodes()) {
    const auto [operands, attributes] = detail::argument_texts(graph, node);
    table.add_row({std::string(opcode_of(node.kind())), std::string(node.name()), node.target(),
                   '(' + detail::join(operands) + ')', '{' + detail::join(attributes) + '}',
                   node.has_metadata() ? detail::join(node.outputs()) : "?"});
  }
  out << table;
}

}  // namespace metafx
