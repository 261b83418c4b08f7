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

// A map from the ids of a graph's nodes or storages. Ids that are used together are near each other, so it keeps pages
// of them: a map for a small part of a large graph stays small.
template <class Id, class T>
class IdMap {
 public:
  // That of an id which has not been set.
  explicit IdMap(T absent) : absent_(absent) {}

  [[nodiscard]] T get(Id id) const {
    const auto index = static_cast<std::size_t>(id);
    const std::size_t page = index / page_size;
    return page < pages_.size() && !pages_[page].empty() ? pages_[page][index % page_size] : absent_;
  }

  T& operator[](Id id) {
    const auto index = static_cast<std::size_t>(id);
    if (index / page_size >= pages_.size()) pages_.resize((index / page_size) + 1);
    std::vector<T>& page = pages_[index / page_size];
    if (page.empty()) page.assign(page_size, absent_);
    return page[index % page_size];
  }

 private:
  static constexpr std::size_t page_size = 1024;

  T absent_;
  std::vector<std::vector<T>> pages_;
};

}  // namespace metafx::detail
