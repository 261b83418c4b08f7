#pragma once

#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <vector>

namespace metafx::detail {

// A `T` for each node of a graph as it is now. Once the graph is edited, a look-up is an error.
template <class T>
class NodeTable {
 public:
  constexpr explicit NodeTable(const AnyGraph& graph) : items_(graph.id_limit()), revision_(graph.revision()) {}

  constexpr const T& operator[](const AnyNode& node) const { return items_[position_of(node)]; }
  constexpr T& operator[](const AnyNode& node) { return items_[position_of(node)]; }

 private:
  [[nodiscard]] constexpr std::size_t position_of(const AnyNode& node) const {
    if (node.revision() != revision_) {
      fail<GraphError>("the result for node ", node.name(),
                       " is of another graph, or older than an edit: run the analysis again");
    }
    return to_index(node.id());
  }

  std::vector<T> items_;
  std::uint64_t revision_;
};

}  // namespace metafx::detail
