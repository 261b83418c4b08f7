#pragma once

// Reads JSON that may be wrong: what is missing or of another type is an error.

#include <simdjson.h>

#include <metafx/support/arithmetic.hpp>
#include <metafx/support/error.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace metafx::detail::json {

using Json = simdjson::dom::element;
using JsonArray = simdjson::dom::array;
using JsonObject = simdjson::dom::object;

// Nothing, if the key is missing or null.
inline std::optional<Json> optional_member(Json object, std::string_view key) {
  Json found;
  if (object[key].get(found) != simdjson::SUCCESS || found.is_null()) return std::nullopt;
  return found;
}

inline Json member(Json object, std::string_view key) {
  const std::optional<Json> found = optional_member(object, key);
  if (!found) fail("the file is malformed: '", key, "' is missing");
  return *found;
}

template <class T>
T as(Json value, const char* what) {
  T converted{};
  require<Error>(value.get(converted) == simdjson::SUCCESS, "the file is malformed: ", what, " was expected");
  return converted;
}

inline JsonArray items(Json value) { return as<JsonArray>(value, "a list"); }
inline JsonObject members(Json value) { return as<JsonObject>(value, "an object"); }
inline std::string_view text(Json value) { return as<std::string_view>(value, "a string"); }
inline Int integer(Json value) { return as<Int>(value, "an integer"); }
inline bool boolean(Json value) { return as<bool>(value, "true or false"); }

// The result lasts as long as `parser`.
inline Json parse(simdjson::dom::parser& parser, const std::string& source, std::string_view what) {
  Json root;
  const simdjson::error_code error = parser.parse(source).get(root);
  require<Error>(error == simdjson::SUCCESS, what, " is not valid JSON: ", simdjson::error_message(error));
  return root;
}

}  // namespace metafx::detail::json
