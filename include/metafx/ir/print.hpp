#pragma once

#include <algorithm>
#include <cstddef>
#include <iostream>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/regions.hpp>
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

// As in torch.fx, a layer's settings and its own state are not among its arguments.
inline ArgumentTexts layer_argument_texts(const AnyGraph& graph, AnyNode layer) {
  ArgumentTexts texts;
  for (const Operand& operand : layer.operands()) {
    const auto value = operand.value();
    if (value && !graph.node(value->node).is_layer_state()) texts.operands.push_back(operand_text(graph, operand));
  }
  return texts;
}

inline ArgumentTexts argument_texts(const AnyGraph& graph, AnyNode node) {
  if (!node.is_call()) return {{operands_text(graph, node.operands())}, {}};
  if (node.is<CallModule>()) return layer_argument_texts(graph, node);
  ArgumentTexts texts;
  for (const auto& [name, value] : node.op().spelled(node.op_operands().size()).arguments) {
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

/// Prints a row per node: opcode, name, target, args, kwargs and results, and its region or phase if any has one.
inline void print_tabular(const AnyGraph& graph, std::ostream& out = std::cout) {
  const std::vector<std::string> regions = detail::region_names(graph);
  const bool has_regions =
      std::ranges::any_of(graph.nodes(), [](AnyNode node) { return node.region() != RegionId::None; });
  const bool has_phases =
      std::ranges::any_of(graph.nodes(), [](AnyNode node) { return node.phase() != Phase::Forward; });
  std::vector<std::string> row{"opcode", "name", "target", "args", "kwargs", "results"};
  if (has_regions) row.emplace_back("region");
  if (has_phases) row.emplace_back("phase");
  detail::TextTable table(std::vector(row.size(), detail::TextTable::Align::Left));
  table.add_row(row);
  table.add_rule();
  for (const AnyNode node : graph.nodes()) {
    const auto [operands, attributes] = detail::argument_texts(graph, node);
    row = {std::string(detail::opcode_of(node.kind())),
           std::string(node.name()),
           node.target(),
           '(' + detail::join(operands) + ')',
           '{' + detail::join(attributes) + '}',
           node.has_metadata() ? detail::join(node.outputs()) : "?"};
    if (has_regions)
      row.push_back(node.region() == RegionId::None ? "" : regions[static_cast<std::size_t>(node.region())]);
    if (has_phases) row.emplace_back(node.is_call() ? name_of(node.phase()) : "");
    table.add_row(row);
  }
  out << table;
}

}  // namespace metafx
