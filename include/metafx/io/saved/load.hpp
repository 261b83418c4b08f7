#pragma once

#include <filesystem>
#include <metafx/ir/graph.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/plan/plan.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/step/step.hpp>
#include <string>
#include <utility>

namespace metafx {

namespace detail {

AnyGraph parse_graph(const std::string& json, const OpTable& table);
AnyStep parse_step(const std::string& json, const OpTable& table);
AnyGraph load_graph(const std::filesystem::path& file, const OpTable& table);
AnyStep load_step(const std::filesystem::path& file, const OpTable& table);

}  // namespace detail

/// The graph that `write_json` wrote. An op that is not in `Ops` becomes `Opaque`. Nothing in it is run.
template <class Ops = DefaultOps>
Graph<Ops> parse_graph(const std::string& json) {
  return Graph<Ops>(detail::parse_graph(json, OpTable::of<Ops>()));
}

/// The step that `write_json` wrote.
template <class Ops = DefaultOps>
Step<Ops> parse_step(const std::string& json) {
  return detail::parse_step(json, OpTable::of<Ops>()).template typed<Ops>();
}

/// Reads a file that `save_graph` wrote.
template <class Ops = DefaultOps>
Graph<Ops> load_graph(const std::filesystem::path& file) {
  return Graph<Ops>(detail::load_graph(file, OpTable::of<Ops>()));
}

/// Reads a file that `save_step` wrote. `summarize` and `meta_info` then need no LibTorch.
template <class Ops = DefaultOps>
Step<Ops> load_step(const std::filesystem::path& file) {
  return detail::load_step(file, OpTable::of<Ops>()).template typed<Ops>();
}

/// The plan that `write_json` wrote.
Plan parse_plan(const std::string& json);

/// Reads a file that `save_plan` wrote.
Plan load_plan(const std::filesystem::path& file);

/// Reads of the JSON of a profile what `diff` compares: its name, its main totals and its modules.
Profile load_report(const std::filesystem::path& file);

/// Reads a device model from a JSON file, whose keys are the members of `AnyDevice`.
AnyDevice load_device(const std::filesystem::path& file);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/io/saved/load.ipp>
#endif
