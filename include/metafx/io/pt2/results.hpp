#pragma once

// Reads how an exported program nests its results: a pytree spec, which is JSON within a string.

#include <metafx/io/pt2/records.hpp>
#include <metafx/ir/annotations.hpp>
#include <string>
#include <vector>

namespace metafx::detail::pt2 {

// A dict's context lists its keys. That of any other node does not matter here.
inline std::vector<std::string> keys_of(Json spec) {
  const std::optional<Json> context = optional_member(spec, "context");
  if (!context || !context->is_string()) return {};
  simdjson::dom::parser parser;
  JsonArray list;
  if (parser.parse(std::string(text(*context))).get(list) != simdjson::SUCCESS) return {};
  std::vector<std::string> keys;
  for (const Json key : list) keys.push_back(key.is_string() ? std::string(text(key)) : simdjson::minify(key));
  return keys;
}

inline void append_leaves(std::vector<ResultPath>& leaves, Json spec, ResultPath& path) {
  if (!optional_member(spec, "type")) return leaves.push_back(path);
  const JsonArray children = items(member(spec, "children_spec"));
  const std::vector<std::string> keys = keys_of(spec);
  std::size_t position = 0;
  for (const Json child : children) {
    path.push_back(keys.size() == children.size() ? keys[position] : std::to_string(position));
    append_leaves(leaves, child, path);
    path.pop_back();
    ++position;
  }
}

// One for each of the user's outputs, tensor or not; or none if the file does not say.
inline std::vector<ResultPath> result_paths(Json program) {
  std::string_view spec;
  if (program.at_pointer("/graph_module/module_call_graph/0/signature/out_spec").get(spec) != simdjson::SUCCESS)
    return {};
  simdjson::dom::parser parser;
  Json tree;
  if (parser.parse(std::string(spec)).at(1).get(tree) != simdjson::SUCCESS) return {};
  std::vector<ResultPath> leaves;
  ResultPath path;
  append_leaves(leaves, tree, path);
  return leaves;
}

}  // namespace metafx::detail::pt2
