#pragma once

// Where a GraphModule's graph comes from, and comes from again for other sizes or another mode.

#include <functional>
#include <memory>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <vector>

namespace metafx::detail {

inline bool have_same_values(const at::Tensor& a, const at::Tensor& b) { return a.is_same(b) || a.equal(b); }

struct GraphSource {
  std::function<Capture(MetaTensors inputs)> capture{};
  // The sizes that `capture` may be asked for, given the graph that it first gave. Without it, it checks them itself.
  std::function<std::vector<Dims>(const AnyGraph&)> input_shapes{};
  // For a model that has modes: the `is_training()` of each module, the root's first.
  std::function<std::vector<bool>()> modes{};
  std::function<void(bool)> train{};
  // The root is a copy of the user's, which has only the children in common with it.
  bool is_copy = false;
  // It may call modules whose modes are not known.
  bool is_callable = false;
};

}  // namespace metafx::detail
