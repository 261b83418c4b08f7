#pragma once

// The module that TorchScript's interpreter is running.

#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <map>
#include <metafx/ir/annotations.hpp>
#include <metafx/ir/node.hpp>
#include <metafx/support/text.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

class ScriptPaths {
 public:
  explicit ScriptPaths(std::span<const ModuleInfo> modules) : modules_(modules) {}

  // `owner` is the module whose tensors the call reads, if any. The interpreter lists its frames with dots between, a
  // method's as "fc(Linear)::forward".
  std::string current(std::string_view owner) {
    if (!owner.empty()) latest_owner_ = owner;
    std::string_view path;
    for (const std::string& frames : torch::jit::currentModuleHierarchy()) {
      for (std::string_view rest = frames; !rest.empty();) {
        const std::string_view frame = take_until(rest, ".");
        const std::vector<std::string_view>& found = descendants(path, frame.substr(0, frame.find('(')));
        if (found.empty()) continue;
        const auto near = std::ranges::find_if(
            found, [&](std::string_view candidate) { return is_within(latest_owner_, candidate); });
        path = near != found.end() ? *near : found.front();
      }
    }
    return std::string(path);
  }

 private:
  // A frame leaves out the containers between a module and its caller: "layers.3" is just "3". These are the nearest.
  const std::vector<std::string_view>& descendants(std::string_view parent, std::string_view name) {
    const auto [known, is_new] = descendants_.try_emplace({parent, std::string(name)});
    std::vector<std::string_view>& found = known->second;
    if (!is_new) return found;
    const auto depth = [](std::string_view path) { return std::ranges::count(path, '.'); };
    for (const ModuleInfo& module : modules_) {
      if (module.path == parent || !is_within(module.path, parent) || after_last(module.path, ".") != name) continue;
      if (!found.empty() && depth(module.path) < depth(found.front())) found.clear();
      if (found.empty() || depth(module.path) == depth(found.front())) found.emplace_back(module.path);
    }
    return found;
  }

  std::span<const ModuleInfo> modules_;
  std::map<std::pair<std::string_view, std::string>, std::vector<std::string_view>> descendants_;
  std::string latest_owner_;
};

}  // namespace metafx::detail
