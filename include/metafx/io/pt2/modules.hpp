#pragma once

// Where in the model a node comes from.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <metafx/io/pt2/records.hpp>
#include <metafx/ir/annotations.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace metafx::detail::pt2 {

// Reads a node's nn_module_stack: "key,path,class" for each module that was running, joined by ';'.
class ModuleStacks {
 public:
  // The path of the innermost module, if the node records one.
  std::optional<std::string_view> path_of(Json node) {
    const std::optional<Json> metadata = optional_member(node, "metadata");
    const std::optional<Json> stack = metadata ? optional_member(*metadata, "nn_module_stack") : std::nullopt;
    if (!stack || text(*stack).starts_with("_empty_nn_module_stack")) return std::nullopt;
    if (text(*stack) != latest_stack_) {
      latest_stack_ = text(*stack);
      for (std::string_view rest = latest_stack_; !rest.empty();) latest_path_ = note(take_until(rest, ";"));
    }
    return latest_path_;
  }

  [[nodiscard]] std::vector<ModuleInfo> types() const {
    std::vector<ModuleInfo> all;
    all.reserve(types_.size());
    for (const auto& [path, type] : types_) all.push_back({path, std::string(type)});
    return all;
  }

 private:
  std::string_view note(std::string_view entry) {
    const auto [known, is_new] = paths_.try_emplace(entry);
    if (is_new) {
      const std::string_view type = after_last(after_last(entry, ","), ".");
      known->second = types_.try_emplace(path_in(before_last(entry, ",")), type).first->first;
    }
    return known->second;
  }

  // Walking `layers[:2]` leaves ".slice(None, 2, None)._modules" in a path, commas and all.
  static std::string path_in(std::string_view key_and_path) {
    // The key is as long as the path.
    static_cast<void>(checked_path(key_and_path.substr(0, key_and_path.size() / 2)));
    std::string text(key_and_path);
    constexpr std::string_view opening = ".slice(";
    constexpr std::string_view modules = "._modules";
    for (std::size_t start = text.find(opening); start != std::string::npos; start = text.find(opening, start)) {
      const std::size_t closing = text.find(')', start);
      text.erase(start, closing == std::string::npos ? closing : closing + 1 - start);
      if (std::string_view(text).substr(start).starts_with(modules)) text.erase(start, modules.size());
    }
    // A comma in a name stands in both, so the middle one parts them.
    const auto commas = std::ranges::count(text, ',');
    std::string_view path = text;
    for (auto skipped = commas % 2 == 1 ? (commas + 1) / 2 : commas; skipped > 0; --skipped) take_until(path, ",");
    return std::string(path);
  }

  std::map<std::string, std::string_view, std::less<>> types_;
  std::map<std::string_view, std::string_view> paths_;
  std::string_view latest_stack_;
  std::string_view latest_path_;
};

// Reads a node's stack_trace, in which each frame begins as `File "model.py", line 12, in forward`.
class SourceLines {
 public:
  // The innermost frame outside PyTorch, as "model.py:12". It is empty if the node records none.
  std::string_view line_of(Json node) {
    const auto metadata = optional_member(node, "metadata");
    const auto trace = metadata ? optional_member(*metadata, "stack_trace") : std::nullopt;
    if (!trace || !trace->is_string()) return {};
    const auto [known, is_new] = lines_.try_emplace(text(*trace));
    for (std::string_view rest = known->first; is_new && !rest.empty();) {
      take_until(rest, "File \"");
      const std::string_view file = take_until(rest, "\", line ");
      const std::string_view number = rest.substr(0, rest.find_first_not_of("0123456789"));
      if (!number.empty() && file.find("/torch/") == std::string_view::npos)
        known->second = concat(file.substr(file.find_last_of("/\\") + 1), ':', number);
    }
    return known->second;
  }

 private:
  std::unordered_map<std::string_view, std::string> lines_;
};

}  // namespace metafx::detail::pt2
