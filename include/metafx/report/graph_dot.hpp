#pragma once

#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/regions.hpp>
#include <metafx/support/text.hpp>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace metafx {
namespace detail {

// Graphviz reads backslashes and HTML entities inside quotes.
inline std::string dot_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c == '&' ? std::string("&amp;") : std::string(1, c);
  }
  return escaped;
}

inline std::string_view dot_style(AnyNode node) {
  if (node.is<GetAttr>()) return "shape=note";
  if (!node.is_call()) return "shape=ellipse";
  const bool is_forward = node.phase() == Phase::Forward || node.phase() == Phase::Loss;
  return is_forward ? "style=filled, fillcolor=lightblue" : "style=filled, fillcolor=wheat";
}

inline void write_dot_node(AnyNode node, std::ostream& out) {
  out << "  n" << to_index(node.id()) << " [" << dot_style(node) << ", label=\"" << node.name() << "\\n"
      << opcode_of(node.kind()) << ' ' << dot_text(node.target());
  if (node.has_metadata() && !node.outputs().empty()) out << "\\n" << join(node.outputs());
  out << "\"];\n";
}

}  // namespace detail

/// Writes `graph` for Graphviz, with a box around each region.
inline void write_dot(const AnyGraph& graph, std::ostream& out) {
  const std::vector<std::string> names = detail::region_names(graph);
  out << "digraph {\n  node [shape=box, fontname=sans];\n";
  std::vector<RegionId> open;
  const auto enter = [&](const std::vector<RegionId>& regions) {
    for (; !open.empty() && (open.size() > regions.size() || open.back() != regions[open.size() - 1]); open.pop_back())
      out << "  }\n";
    while (open.size() < regions.size()) {
      const std::string& name = names[static_cast<std::size_t>(open.emplace_back(regions[open.size()]))];
      out << "  subgraph cluster_" << name << " {\n  label=\"" << name << "\";\n";
    }
  };
  for (const AnyNode node : graph.nodes()) {
    if (!node.is<GetAttr>()) enter(detail::regions_of(graph, node));
    detail::write_dot_node(node, out);
  }
  enter({});
  for (const AnyNode node : graph.nodes()) {
    for (const Use use : node.uses())
      out << "  n" << detail::to_index(node.id()) << " -> n" << detail::to_index(use.user) << ";\n";
  }
  out << "}\n";
}

}  // namespace metafx
