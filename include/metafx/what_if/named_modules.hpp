#pragma once

#include <algorithm>
#include <map>
#include <metafx/analysis/module_patterns.hpp>
#include <metafx/ir/any_graph.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

// The modules that a user has named.
class NamedModules {
 public:
  NamedModules(const AnyGraph& forward, std::vector<std::string> patterns) : patterns_(std::move(patterns)) {
    for (const ModuleInfo& module : forward.annotations().modules) types_.emplace(module.path, module.type);
  }

  // The outermost of them that is or holds `path`.
  std::optional<std::string_view> around(std::string_view path) {
    std::optional<std::string_view> found;
    for (; !path.empty(); path = before_last(path, ".")) {
      const auto type = types_.find(path);
      for (const std::string& pattern : patterns_) {
        const bool is_type = type != types_.end() && type->second == pattern;
        if (!is_type && (pattern.empty() || !ends_like(path, pattern))) continue;
        used_.insert(pattern);
        found = path;
      }
    }
    return found;
  }

  // `what` was looked for in them.
  void require_all_found(std::string_view what) const {
    for (const std::string& pattern : patterns_)
      require<Error>(used_.contains(pattern), "no module with ", what, " has the class or the path '", pattern, "'");
  }

 private:
  std::vector<std::string> patterns_;
  std::map<std::string, std::string, std::less<>> types_;
  std::set<std::string> used_;
};

}  // namespace metafx::detail
