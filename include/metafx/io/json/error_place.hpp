#pragma once

// Finds the key or the line that an error in JSON is at.

#include <simdjson.h>

#include <algorithm>
#include <metafx/support/error.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace metafx::detail::json {

using Json = simdjson::dom::element;
using JsonArray = simdjson::dom::array;
using JsonObject = simdjson::dom::object;

// A value is not what it should be. Its key is looked up only then, so reading keeps no path.
class ValueError : public Error {
 public:
  // `inner_path` leads on from `value`, if that stands for a text which was parsed apart.
  ValueError(Json value, const std::string& message, std::string inner_path = {})
      : Error(message), value_(value), inner_path_(std::move(inner_path)) {}
  [[nodiscard]] Json value() const { return value_; }
  [[nodiscard]] const std::string& inner_path() const { return inner_path_; }

 private:
  Json value_;
  std::string inner_path_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_at(Json value, const Parts&... message) {
  throw ValueError(value, concat(message...));
}

// The keys and positions from `from` down to `target`, such as ".nodes[3].name".
inline std::optional<std::string> path_to(Json target, Json from) {
  if (from == target) return "";
  if (JsonObject object; from.get(object) == simdjson::SUCCESS) {
    for (const auto [key, value] : object) {
      if (const auto rest = path_to(target, value)) return concat('.', key, *rest);
    }
  }
  if (JsonArray list; from.get(list) == simdjson::SUCCESS) {
    for (std::size_t position = 0; const Json item : list) {
      if (const auto rest = path_to(target, item)) return concat('[', position, ']', *rest);
      ++position;
    }
  }
  return std::nullopt;
}

// Returns `read()`. An error about a value inside `root` names its key.
auto naming_keys(Json root, const auto& read) {
  try {
    return read();
  } catch (const ValueError& error) {
    const std::string path = path_to(error.value(), root).value_or("") + error.inner_path();
    if (path.empty()) fail(error.what());
    fail('\'', path.substr(path.starts_with('.') ? 1 : 0), "': ", error.what());
  }
}

// Reads all of `value`, and so stops where it is wrong.
inline simdjson::error_code walk(simdjson::ondemand::value value) {
  using enum simdjson::ondemand::json_type;
  simdjson::ondemand::json_type type{};
  simdjson::error_code error = value.type().get(type);
  const auto walk_all = [&](auto&& container, const auto& value_of) {
    for (auto entry : container) {
      simdjson::ondemand::value inner;
      error = value_of(entry).get(inner);
      if (error == simdjson::SUCCESS) error = walk(inner);
      if (error != simdjson::SUCCESS) break;
    }
    return error;
  };
  if (error != simdjson::SUCCESS) return error;
  switch (type) {
    case object: return walk_all(value.get_object(), [](auto& field) { return field.value(); });
    case array: return walk_all(value.get_array(), [](auto& item) { return item; });
    case string: return value.get_string().error();
    case number: return value.get_number().error();
    case boolean: return value.get_bool().error();
    case null: return value.is_null().error();
    default: return simdjson::TAPE_ERROR;
  }
}

// The offset at which `source` stops being JSON. The parser that builds a tree does not tell.
inline std::size_t offset_of_error(std::string_view source) {
  simdjson::ondemand::parser parser;
  // Bytes and strings are checked first, with no place. No string spans two lines, so each line is tried alone.
  for (std::string_view rest = source; !rest.empty();) {
    const std::size_t start = source.size() - rest.size();
    const simdjson::padded_string line(concat('[', take_until(rest, "\n"), ']'));
    if (parser.iterate(line).error() != simdjson::SUCCESS) return start;
  }
  // The brackets let it walk a text whose own end is missing.
  const simdjson::padded_string padded(concat('[', source, ']'));
  simdjson::ondemand::document document;
  simdjson::ondemand::value root;
  if (parser.iterate(padded).get(document) != simdjson::SUCCESS || document.get_value().get(root) != simdjson::SUCCESS)
    return 0;
  const char* place = nullptr;
  if (walk(root) == simdjson::SUCCESS || document.current_location().get(place) != simdjson::SUCCESS)
    return source.size();
  return std::clamp<std::size_t>(static_cast<std::size_t>(place - padded.data()), 1, source.size() + 1) - 1;
}

// "line 3, near ...": where `source` stops being JSON.
inline std::string place_of_error(std::string_view source) {
  const std::size_t offset = offset_of_error(source);
  const auto line = 1 + std::ranges::count(source.substr(0, offset), '\n');
  std::string_view rest = source.substr(offset, 30);
  const std::string_view near = trimmed(take_until(rest, "\n"));
  return near.empty() ? concat("line ", line, ", at its end") : concat("line ", line, ", near '", near, '\'');
}

}  // namespace metafx::detail::json
