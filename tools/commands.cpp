#include "commands.hpp"

#include <filesystem>
#include <metafx/analysis/summarize.hpp>
#include <metafx/io/saved_options.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/report/graph_dot.hpp>
#include <metafx/report/graph_json.hpp>
#include <metafx/report/profile_json.hpp>
#include <optional>
#include <string>

namespace metafx::cli {

AnyDevice open_device(const std::string& name) {
  if (const auto known = device_named(name)) return *known;
  std::error_code error;
  require<Error>(std::filesystem::exists(name, error), '\'', name,
                 "' is none of cpu, cuda, a100, h100, h200, and no file");
  return load_device(name);
}

void ProfileCommand::operator()(const Subject& subject, std::ostream& out) const {
  Profile profile = summarize(subject.step());
  profile.name = subject.name();
  json ? write_json(profile, out) : print_profile(profile, out, report);
}

void GraphCommand::operator()(const Subject& subject, std::ostream& out) const {
  Graph graph = subject.graph();
  if (split_bias && metafx::split_bias(graph) && !graph.has_metadata()) renew_shapes(graph);
  if (joint) graph = step_of(std::move(graph), subject.options().step).joint;
  if (json) return write_json(graph, out);
  if (dot) return write_dot(graph, out);
  if (!code) return graph.print_tabular(out);
  out << code_of(graph, std::filesystem::path(subject.name()).stem().string());
}

}  // namespace metafx::cli
