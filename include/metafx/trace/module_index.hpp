#pragma once

#include <cstddef>
#include <metafx/ir/annotations.hpp>
#include <metafx/support/text.hpp>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace metafx::detail {

// The tree of a model's modules.
class ModuleIndex {
 public:
  explicit ModuleIndex(std::span<const ModuleInfo> modules) {
    for (const ModuleInfo& module : modules) {
      entries_[module.path].info = &module;
      if (module.path.empty()) continue;
      std::vector<const ModuleInfo*>& siblings = entries_[before_last(module.path, ".")].children;
      entries_[module.path].position = siblings.size();
      siblings.push_back(&module);
    }
  }

  [[nodiscard]] const ModuleInfo* find(std::string_view path) const {
    const auto found = entries_.find(path);
    return found != entries_.end() ? found->second.info : nullptr;
  }

  // A built-in module without children, such as Conv2d or ReLU, does its work in one call.
  [[nodiscard]] bool is_simple_layer(std::string_view path) const {
    const ModuleInfo* module = find(path);
    return module != nullptr && !path.empty() && module->is_builtin && entries_.at(path).children.empty();
  }

  // What a Sequential runs `step` places after the module at `path`, or null.
  [[nodiscard]] const ModuleInfo* in_sequence(std::string_view path, std::ptrdiff_t step) const {
    const ModuleInfo* parent = find(before_last(path, "."));
    if (path.empty() || find(path) == nullptr || parent == nullptr || !parent->is_sequential) return nullptr;
    const std::vector<const ModuleInfo*>& siblings = entries_.at(parent->path).children;
    const std::size_t position = entries_.at(path).position + static_cast<std::size_t>(step);
    return position < siblings.size() ? siblings[position] : nullptr;
  }

 private:
  struct Entry {
    const ModuleInfo* info = nullptr;
    std::size_t position = 0;
    std::vector<const ModuleInfo*> children;
  };

  std::unordered_map<std::string_view, Entry> entries_;
};

inline std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase(letters, '_');
  return letters;
}

// Whether `op` is the call of a built-in layer: torch::nn names BatchNorm2d after batch_norm, and RNN after rnn_tanh.
inline bool is_call_of(const ModuleInfo& layer, std::string_view op) {
  const std::string type = letters_of(layer.type);
  const std::string call = letters_of(op);
  const bool has_rank = type.size() == call.size() + 2 && is_digit(type[call.size()]) && type.ends_with('d');
  if (call == "convolution") return type.starts_with("conv");
  if (type.starts_with("rnn")) return call.starts_with("rnn");
  return type == call || (has_rank && type.starts_with(call));
}

}  // namespace metafx::detail
