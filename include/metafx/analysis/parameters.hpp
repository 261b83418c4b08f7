#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/count.hpp>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

// Counts each element of the parameters once, however many names or views lead to it.
class ParameterCounter {
 public:
  constexpr Int count(const MetaTensor& parameter) {
    const auto index = static_cast<std::size_t>(parameter.storage);
    if (index >= storages_.size()) storages_.resize(index + 1);
    auto& [views, counted] = storages_[index];
    const std::pair view(parameter.storage_offset, parameter.numel());
    if (std::ranges::find(views, view) != views.end()) return 0;
    views.push_back(view);
    const Int added =
        std::clamp<Int>((parameter.storage_bytes / itemsize(parameter.dtype)) - counted, 0, parameter.numel());
    counted += added;
    return added;
  }

 private:
  struct Storage {
    std::vector<std::pair<Int, Int>> views;
    Int counted = 0;
  };

  std::vector<Storage> storages_;
};

}  // namespace detail

/// The elements of the parameters that `graph` reads, each once.
constexpr Count parameter_count(const AnyGraph& graph) {
  detail::ParameterCounter counter;
  Count total;
  for (const AnyNode node : graph.all_nodes()) {
    if (node.role() == Role::Parameter && !node.uses().empty()) total += counter.count(node.output());
  }
  return total;
}

}  // namespace metafx
