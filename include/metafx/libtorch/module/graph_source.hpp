#pragma once

// Where a GraphModule's graph comes from, and comes from again for other sizes or another mode.

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/capture/recording.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

inline bool have_same_values(const at::Tensor& a, const at::Tensor& b) { return a.is_same(b) || a.equal(b); }

struct GraphSource {
  std::function<Capture(MetaTensors inputs)> capture{};
  // The sizes that `capture` may be asked for, given the graph that it first gave. Without it, it checks them itself.
  std::function<std::vector<Dims>(const AnyGraph&)> input_shapes{};
  // For a model that has modes: the `is_training()` of each module, the root's first.
  std::function<std::vector<bool>()> modes{};
  std::function<void(const std::vector<bool>&)> set_modes{};
  std::function<void(bool)> train{};
  // The root is a copy of the user's, which has only the children in common with it.
  bool is_copy = false;
  // It may call modules whose modes are not known.
  bool is_callable = false;
};

// The source for a clone: it has modes of its own, and gives the clone's tensors in the place of the originals.
inline GraphSource for_clone(const GraphSource& source, std::function<at::Tensor(const at::Tensor&)> clone_of) {
  if (!source.capture) return source;
  GraphSource own = source;
  const auto modes = std::make_shared<std::vector<bool>>(source.modes ? source.modes() : std::vector<bool>());
  own.capture = [source, modes, clone_of = std::move(clone_of)](MetaTensors inputs) {
    const std::vector<bool> before = source.modes ? source.modes() : std::vector<bool>();
    const auto set_modes = [&](const std::vector<bool>& wanted) {
      if (source.modes) source.set_modes(wanted);
    };
    const auto restore = c10::make_scope_exit([&] { set_modes(before); });
    set_modes(*modes);
    Capture capture = source.capture(inputs);
    for (auto& entry : capture.attributes) entry.second = clone_of(entry.second);
    return capture;
  };
  if (!source.modes) return own;
  own.modes = [modes] { return *modes; };
  own.set_modes = [modes](const std::vector<bool>& wanted) { *modes = wanted; };
  own.train = [modes](bool on) { modes->assign(modes->size(), on); };
  own.is_copy = false;
  return own;
}

}  // namespace metafx::detail
