#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/io/json/reader.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail::json {

// A parser's tree takes fourteen times the memory of its text. So the items of long lists are left out of the tree, in
// which each is only a number, and are parsed one at a time.
class OutlinedText {
 public:
  // It is for the lists under the name `key`. `source` must outlive it.
  OutlinedText(std::string_view source, std::string_view key) : source_(source) {
    const std::string quoted = concat('"', key, '"');
    std::size_t copied = 0;
    for (std::size_t at = 0; (at = source.find('"', at)) != std::string_view::npos;) {
      const std::size_t start = std::exchange(at, after_string(at));
      if (source.substr(start, at - start) != quoted) continue;
      const std::size_t list = after(after(at, ':'), '[');
      if (list == std::string_view::npos || after(list, ']') != std::string_view::npos) continue;
      outline_ += source.substr(copied, list - copied);
      at = copied = take_items(list);
    }
    outline_ += source.substr(copied);
  }

  [[nodiscard]] const std::string& outline() const { return outline_; }

  // Calls `read` with the item that `number` stands for.
  void with_item(Json number, const auto& read) {
    const auto index = as<std::uint64_t>(number, "an item under a plainly written key");
    if (index >= items_.size()) fail_to_read(number, "an object");
    const Json item = parse(parser_, items_[index], source_, "it");
    try {
      read(item);
    } catch (const ValueError& error) {
      const std::optional<std::string> path = path_to(error.value(), item);
      if (!path) throw;
      throw ValueError(number, error.what(), *path);
    }
  }

 private:
  [[nodiscard]] std::size_t after_string(std::size_t at) const {
    for (++at; at < source_.size() && source_[at] != '"'; ++at) {
      if (source_[at] == '\\') ++at;
    }
    return std::min(at + 1, source_.size());
  }

  // The place after `mark`, if only blanks lie before it.
  [[nodiscard]] std::size_t after(std::size_t at, char mark) const {
    at = source_.find_first_not_of(" \t\r\n", at);
    return at != std::string_view::npos && source_[at] == mark ? at + 1 : std::string_view::npos;
  }

  // Returns the place of the bracket that ends the list.
  std::size_t take_items(std::size_t start) {
    std::size_t depth = 0;
    for (std::size_t at = start; at < source_.size();) {
      const char next = source_[at];
      const bool closes = next == ']' || next == '}';
      if (depth == 0 && (closes || next == ',')) {
        outline_ += std::to_string(items_.size());
        items_.push_back(source_.substr(start, at - start));
        if (closes) return at;
        outline_ += ',';
        start = at + 1;
      }
      if (closes) --depth;
      if (next == '[' || next == '{') ++depth;
      at = next == '"' ? after_string(at) : at + 1;
    }
    return source_.size();
  }

  std::string_view source_;
  std::string outline_;
  std::vector<std::string_view> items_;
  simdjson::dom::parser parser_;
};

}  // namespace metafx::detail::json
