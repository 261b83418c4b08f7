#pragma once

#ifdef METAFX_COMPILED
#include <metafx/io/saved/load.hpp>
#endif

#include <filesystem>
#include <metafx/io/saved/read_device.hpp>
#include <metafx/io/saved/read_graph.hpp>
#include <metafx/io/saved/read_options.hpp>
#include <metafx/io/saved/read_plan.hpp>
#include <metafx/support/compiled.hpp>
#include <string>

namespace metafx {

namespace detail {

METAFX_INLINE AnyGraph parse_graph(const std::string& json, const OpTable& table) {
  simdjson::dom::parser parser;
  return saved::GraphReader(saved::document(parser, json, "graph", graph_format_version), table).take();
}

METAFX_INLINE AnyStep parse_step(const std::string& json, const OpTable& table) {
  simdjson::dom::parser parser;
  const saved::Json root = saved::document(parser, json, "step", graph_format_version);
  saved::GraphReader forward(saved::member(root, "forward"), table);
  saved::GraphReader joint(saved::member(root, "joint"), table, &forward.ids());
  return {forward.take(), joint.take(), saved::step_options(saved::member(root, "options"))};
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
  const Json root = document(parser, with_long_integers_quoted(json), "plan", detail::plan_format_version);
  Plan plan{.name = std::string(text(member(root, "name"))),
            .planner = std::string(text(member(root, "planner"))),
            .signature = signature(member(root, "signature")),
            .options = step_options(member(root, "options")),
            .budget_bytes = integer(member(root, "budget_bytes")),
            .recomputation = recomputation(root)};
  for (const Json input : items(member(root, "inputs"))) {
    const MetaTensor tensor = MetaTensor{}.new_empty_strided(
        dims(member(input, "shape")), dims(member(input, "strides")), dtype(member(input, "dtype")));
    plan.inputs.push_back({std::string(text(member(input, "name"))), tensor});
  }
  read_figures(root, plan);
  return plan;
}

METAFX_INLINE Plan load_plan(const std::filesystem::path& file) { return detail::saved::load(file, &parse_plan); }

METAFX_INLINE AnyDevice load_device(const std::filesystem::path& file) {
  return detail::saved::load(file, [](const std::string& json) {
    simdjson::dom::parser parser;
    return detail::saved::described_device(detail::json::parse(parser, json, "it"));
  });
}

}  // namespace metafx
