#pragma once

// Reads JSON that may be wrong: what is missing or of another type is an error.

#include <simdjson.h>

#include <algorithm>
#include <metafx/io/json/error_place.hpp>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/error.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace metafx::detail::json {

// Nothing, if the key is missing or null.
inline std::optional<Json> optional_member(Json object, std::string_view key) {
  Json found;
  if (object[key].get(found) != simdjson::SUCCESS || found.is_null()) return std::nullopt;
  return found;
}

inline Json member(Json object, std::string_view key) {
  const std::optional<Json> found = optional_member(object, key);
  if (!found) fail_at(object, "the key '", key, "' is missing");
  return *found;
}

[[noreturn, gnu::cold]] inline void fail_to_read(Json value, std::string_view expected) {
  constexpr std::size_t shown = 40;
  const std::string found = simdjson::minify(value);
  fail_at(value, expected, " was expected, not ", found.substr(0, shown), found.size() > shown ? "..." : "");
}

template <class T>
T as(Json value, const char* what) {
  T converted{};
  if (value.get(converted) != simdjson::SUCCESS) fail_to_read(value, what);
  return converted;
}

inline JsonArray items(Json value) { return as<JsonArray>(value, "a list"); }
inline JsonObject members(Json value) { return as<JsonObject>(value, "an object"); }
inline std::string_view text(Json value) { return as<std::string_view>(value, "a string"); }
inline Int integer(Json value) { return as<Int>(value, "an integer"); }
inline bool boolean(Json value) { return as<bool>(value, "true or false"); }

// False, if the key is missing.
inline bool flag(Json object, std::string_view key) {
  const std::optional<Json> found = optional_member(object, key);
  return found && boolean(*found);
}

// None, if the key is missing.
inline std::vector<std::string> texts(Json object, std::string_view key) {
  std::vector<std::string> read;
  if (const auto list = optional_member(object, key)) {
    for (const Json item : items(*list)) read.emplace_back(text(item));
  }
  return read;
}

// The limit bounds how deep modules nest.
inline std::string_view checked_path(std::string_view path) {
  constexpr std::size_t limit = 1024;
  require<Error>(path.size() <= limit, "the path '", path.substr(0, 40), "...' is longer than the limit of ", limit,
                 " bytes");
  return path;
}

inline std::string_view path(Json value) { return checked_path(text(value)); }

inline JsonArray nodes_of(Json graph) {
  const JsonArray nodes = items(member(graph, "nodes"));
  require<Error>(nodes.size() <= max_nodes, "the graph has more nodes than the limit of ", max_nodes);
  return nodes;
}

// Editors on Windows put a byte order mark first, and its shell redirects output as UTF-16.
inline std::string as_utf8(std::string bytes) {
  require<Error>(!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff"),
                 "it is UTF-16 text: save it as UTF-8");
  return bytes.starts_with("\xef\xbb\xbf") ? bytes.substr(3) : std::move(bytes);
}

// simdjson refuses an integer of more than 64 bits, which a count of FLOPs may be.
inline std::string with_long_integers_quoted(std::string_view source) {
  std::string quoted;
  bool is_in_text = false;
  for (std::size_t at = 0, length = 1; at < source.size(); at += length) {
    if (source[at] == '"') is_in_text = !is_in_text;
    const std::string_view number =
        source.substr(at, is_in_text ? 0 : source.find_first_not_of("0123456789.eE+-", at) - at);
    length = std::max<std::size_t>(number.size(), is_in_text && source[at] == '\\' ? 2 : 1);
    const std::string_view quote = number.size() > 19 && std::ranges::all_of(number, is_digit) ? "\"" : "";
    quoted.append(quote).append(source.substr(at, length)).append(quote);
  }
  return quoted;
}

// Parses a `part` of `source`, or a text that was made from it. The result lasts until `parser` is used again.
inline Json parse(simdjson::dom::parser& parser, std::string_view part, std::string_view source,
                  std::string_view what) {
  Json root;
  const simdjson::error_code error = parser.parse(part.data(), part.size()).get(root);
  require<Error>(error != simdjson::DEPTH_ERROR, what, " nests deeper than the limit of ", parser.max_depth());
  if (error != simdjson::SUCCESS) {
    fail(what, " is not valid JSON in ", place_of_error(source),
         ": look for a missing quote or bracket, a missing or spare comma, or a comment");
  }
  return root;
}

inline Json parse(simdjson::dom::parser& parser, std::string_view source, std::string_view what) {
  return parse(parser, source, source, what);
}

}  // namespace metafx::detail::json
