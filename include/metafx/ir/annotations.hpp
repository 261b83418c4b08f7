#pragma once

#include <metafx/ir/value.hpp>
#include <metafx/meta/meta_tensor.hpp>
#include <string>
#include <vector>

namespace metafx {

/// The traced program let go of the storage of `value` only after the node `until`.
struct Hold {
  Value value;
  NodeId until = NodeId::None;
};

/// Autograd keeps the storage of `value` for the backward of `by`, a node of the forward graph.
struct Save {
  Value value;
  NodeId by = NodeId::None;
};

/// A tensor under its path or name.
struct NamedTensor {
  std::string name;
  MetaTensor tensor;
};

/// A submodule's path and the name of its class.
struct ModuleType {
  std::string path;
  std::string type;
};

/// What is known of a traced program beyond the flow of its values.
struct Annotations {
  std::vector<Hold> holds{};
  std::vector<Save> saves{};
  /// Parameters of the model that the program never reads.
  std::vector<NamedTensor> unread_parameters{};
  std::vector<ModuleType> module_types{};
};

}  // namespace metafx
