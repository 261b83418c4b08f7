#pragma once

#ifdef METAFX_COMPILED
#include <metafx/io/saved/load.hpp>
#endif

#include <filesystem>
#include <metafx/io/saved/read_device.hpp>
#include <metafx/io/saved/read_graph.hpp>
#include <metafx/io/saved/read_options.hpp>
#include <metafx/io/saved/read_plan.hpp>
#include <metafx/io/saved/read_report.hpp>
#include <metafx/support/compiled.hpp>
#include <string>

namespace metafx {

namespace detail {

namespace saved {

inline std::vector<Json> other_cases_in(Json graph) {
  std::vector<Json> cases;
  if (const auto list = optional_member(graph, "other_cases")) {
    for (const Json other : items(*list)) cases.push_back(other);
  }
  return cases;
}

// `origins` are the ids of its forward graph, if it is a joint one.
inline AnyGraph whole_graph(Json source, OutlinedText& text, const OpTable& table, const Ids* origins = nullptr) {
  AnyGraph graph = GraphReader(source, text, table, origins).take();
  if (const auto other = optional_member(source, "with_cross_entropy"))
    graph.set_with_cross_entropy(GraphReader(*other, text, table, origins).take());
  return graph;
}

inline AnyGraph graph(Json source, OutlinedText& text, const OpTable& table) {
  AnyGraph read = whole_graph(source, text, table);
  for (const Json other : other_cases_in(source)) read.other_cases().push_back(whole_graph(other, text, table));
  return read;
}

inline AnyStep step(Json root, OutlinedText& text, const OpTable& table) {
  const auto one_case = [&](Json forward_source, Json joint_source) {
    GraphReader forward(forward_source, text, table);
    AnyGraph joint = whole_graph(joint_source, text, table, &forward.ids());
    return AnyStep{forward.take(), std::move(joint), step_options(member(root, "options"))};
  };
  AnyStep read = one_case(member(root, "forward"), member(root, "joint"));
  const std::vector<Json> forwards = other_cases_in(member(root, "forward"));
  const std::vector<Json> joints = other_cases_in(member(root, "joint"));
  for (std::size_t i = 0; i < std::min(forwards.size(), joints.size()); ++i) {
    AnyStep other = one_case(forwards[i], joints[i]);
    read.forward.other_cases().push_back(std::move(other.forward));
    read.joint.other_cases().push_back(std::move(other.joint));
  }
  return read;
}

}  // namespace saved

METAFX_INLINE AnyGraph parse_graph(const std::string& json, const OpTable& table) {
  simdjson::dom::parser parser;
  saved::OutlinedText text(json, "nodes");
  const saved::Json root =
      saved::document(saved::parse(parser, text.outline(), json, "it"), "graph", graph_format_version);
  return saved::naming_keys(root, [&] { return saved::graph(root, text, table); });
}

METAFX_INLINE AnyStep parse_step(const std::string& json, const OpTable& table) {
  simdjson::dom::parser parser;
  saved::OutlinedText text(json, "nodes");
  const saved::Json root =
      saved::document(saved::parse(parser, text.outline(), json, "it"), "step", graph_format_version);
  return saved::naming_keys(root, [&] { return saved::step(root, text, table); });
}

METAFX_INLINE AnyGraph load_graph(const std::filesystem::path& file, const OpTable& table) {
  return saved::load(file, [&](const std::string& json) { return parse_graph(json, table); });
}

METAFX_INLINE AnyStep load_step(const std::filesystem::path& file, const OpTable& table) {
  return saved::load(file, [&](const std::string& json) { return parse_step(json, table); });
}

}  // namespace detail

METAFX_INLINE Plan parse_plan(const std::string& json) {
  using namespace detail::saved;
  simdjson::dom::parser parser;
  const Json root = document(parse(parser, with_long_integers_quoted(json), "it"), "plan", detail::plan_format_version);
  return naming_keys(root, [&] { return detail::saved::plan(root); });
}

METAFX_INLINE Plan load_plan(const std::filesystem::path& file) { return detail::saved::load(file, &parse_plan); }

METAFX_INLINE Profile load_report(const std::filesystem::path& file) {
  return detail::saved::load(file, [](const std::string& json) {
    using namespace detail::saved;
    simdjson::dom::parser parser;
    const Json root = parse(parser, with_long_integers_quoted(json), "it");
    return naming_keys(root, [&] { return report(root); });
  });
}

METAFX_INLINE AnyDevice load_device(const std::filesystem::path& file) {
  return detail::saved::load(file, [](const std::string& json) {
    simdjson::dom::parser parser;
    const detail::json::Json root = detail::json::parse(parser, json, "it");
    return detail::json::naming_keys(root,
                                     [&] { return detail::described_device(detail::saved::JsonDescription(root)); });
  });
}

}  // namespace metafx
