#pragma once

// A minimum cut, by Dinic's algorithm.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/support/arithmetic.hpp>
#include <vector>

namespace metafx::detail {

class FlowNetwork {
 public:
  static constexpr Int unlimited = INT64_MAX;

  explicit FlowNetwork(std::size_t vertices) : first_(vertices, none), levels_(vertices) {}

  void connect(std::size_t from, std::size_t to, Int capacity) {
    add_edge(from, to, capacity);
    add_edge(to, from, 0);
  }

  // For each vertex, whether it is on the source's side of the minimum cut that has the fewest there.
  std::vector<char> cut(std::size_t source, std::size_t sink) {
    while (find_levels(source, sink)) saturate_paths(source, sink);
    std::vector<char> is_reached(levels_.size());
    for (std::size_t vertex = 0; vertex < levels_.size(); ++vertex)
      is_reached[vertex] = levels_[vertex] != none ? 1 : 0;
    return is_reached;
  }

 private:
  static constexpr std::size_t none = SIZE_MAX;

  // Edges come in pairs: that of number `e ^ 1` leads back.
  struct Edge {
    std::size_t to;
    std::size_t next;
    Int room;
  };

  void add_edge(std::size_t from, std::size_t to, Int capacity) {
    edges_.push_back({to, first_[from], capacity});
    first_[from] = edges_.size() - 1;
  }

  bool find_levels(std::size_t source, std::size_t sink) {
    std::ranges::fill(levels_, none);
    levels_[source] = 0;
    std::vector<std::size_t> queue{source};
    for (std::size_t head = 0; head < queue.size(); ++head) {
      for (std::size_t edge = first_[queue[head]]; edge != none; edge = edges_[edge].next) {
        const std::size_t to = edges_[edge].to;
        if (edges_[edge].room == 0 || levels_[to] != none) continue;
        levels_[to] = levels_[queue[head]] + 1;
        queue.push_back(to);
      }
    }
    return levels_[sink] != none;
  }

  void saturate_paths(std::size_t source, std::size_t sink) {
    std::vector<std::size_t> untried = first_;
    std::vector<std::size_t> path;
    while (untried[source] != none) {
      const std::size_t at = path.empty() ? source : edges_[path.back()].to;
      std::size_t& edge = untried[at];
      if (at == sink) {
        push_along(path);
      } else if (edge == none) {
        levels_[at] = none;
        path.pop_back();
      } else if (edges_[edge].room > 0 && levels_[edges_[edge].to] == levels_[at] + 1) {
        path.push_back(edge);
      } else {
        edge = edges_[edge].next;
      }
    }
  }

  // Leaves the path up to its first edge that is now full.
  void push_along(std::vector<std::size_t>& path) {
    const auto narrowest = std::ranges::min_element(path, {}, [&](std::size_t edge) { return edges_[edge].room; });
    const Int flow = edges_[*narrowest].room;
    for (const std::size_t edge : path) {
      edges_[edge].room -= flow;
      edges_[edge ^ 1U].room += flow;
    }
    path.erase(narrowest, path.end());
  }

  std::vector<Edge> edges_;
  std::vector<std::size_t> first_;
  std::vector<std::size_t> levels_;
};

}  // namespace metafx::detail
