#pragma once

// The tensors and modules that a model holds.

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <metafx/ir/annotations.hpp>
#include <metafx/ir/node_kind.hpp>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace metafx {

/// The tensors of a graph's attributes, by path.
using NamedTensors = std::map<std::string, at::Tensor, std::less<>>;

namespace detail {

struct StateTensor {
  std::string path;
  at::Tensor tensor;
  Role role;
};

// The tensors and modules of a model. The root is the first module.
struct Inventory {
  std::vector<StateTensor> state{};
  std::vector<ModuleInfo> modules{};
  std::unordered_map<const void*, std::string> paths{};
  bool is_script = false;
  // The paths of tensors that need no gradient themselves, but are inside a parameter that does, such as a DTensor.
  std::set<std::string> trained_parts{};
};

inline std::string child_path(std::string_view parent, std::string_view name) {
  return parent.empty() ? std::string(name) : std::string(parent).append(".").append(name);
}

}  // namespace detail

}  // namespace metafx
