#pragma once

// The part of autograd's graph that one part of a program made.

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

namespace metafx::detail {

using AutogradNode = torch::autograd::Node;
using AutogradEdge = torch::autograd::Edge;

// LibTorch held its nodes by shared_ptr before it did by intrusive_ptr.
template <class T, class... Args>
auto make_autograd_node(Args&&... args) {
  if constexpr (std::is_same_v<decltype(AutogradEdge::function),
                               std::shared_ptr<std::conditional_t<true, AutogradNode, T>>>) {
    return std::make_shared<T>(std::forward<Args>(args)...);
  } else {
    return c10::make_intrusive<T>(std::forward<Args>(args)...);
  }
}

// Each thread numbers the nodes that it makes.
class SequenceRange {
 public:
  void end() { end_ = at::sequence_number::peek(); }

  [[nodiscard]] bool made(const AutogradNode* node) const {
    return node != nullptr && node->thread_id() == thread_ && node->sequence_nr() >= first_ &&
           node->sequence_nr() < end_;
  }

 private:
  std::uint64_t thread_ = at::RecordFunction::currentThreadId();
  std::uint64_t first_ = at::sequence_number::peek();
  std::uint64_t end_ = first_;
};

// The nodes that `results` depend on, as far as `is_inside` holds.
template <class IsInside>
std::vector<AutogradNode*> nodes_behind(std::span<const at::Tensor> results, const IsInside& is_inside) {
  std::vector<AutogradNode*> nodes;
  std::unordered_set<AutogradNode*> seen;
  const auto reach = [&](AutogradNode* node) {
    if (is_inside(node) && seen.insert(node).second) nodes.push_back(node);
  };
  for (const at::Tensor& result : results) reach(result.defined() ? result.grad_fn().get() : nullptr);
  for (std::size_t i = 0; i < nodes.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
    for (const AutogradEdge& edge : nodes[i]->next_edges()) reach(edge.function.get());
  }
  return nodes;
}

// The distinct edges that lead from `nodes` to outside them.
template <class IsInside>
std::vector<AutogradEdge> edges_leaving(std::span<AutogradNode* const> nodes, const IsInside& is_inside) {
  std::vector<AutogradEdge> edges;
  std::unordered_set<AutogradEdge> seen;
  for (const AutogradNode* node : nodes) {
    for (const AutogradEdge& edge : node->next_edges()) {
      if (edge.is_valid() && !is_inside(edge.function.get()) && seen.insert(edge).second) edges.push_back(edge);
    }
  }
  return edges;
}

// Stands in for the nodes outside a recomputed graph. The engine captures the gradients that reach it, and never runs
// it.
struct Outside final : AutogradNode {
  explicit Outside(const std::vector<AutogradEdge>& edges) {
    for (const AutogradEdge& edge : edges) {
      // The engine fits each gradient to these metadata, which can be copied but not assigned.
      auto* metadata = &mutable_input_metadata(add_input_metadata(undefined_input()));
      std::destroy_at(metadata);
      std::construct_at(metadata, edge.function->input_metadata(edge.input_nr));
    }
  }

 protected:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& /*gradients*/) override { return {}; }
};

// While it lives, the edges that lead from `nodes` to `boundary` end in an `Outside` instead, where the engine must
// stop. A gradient of a gradient needs them back.
class Cut {
 public:
  Cut(std::span<AutogradNode* const> nodes, const std::vector<AutogradEdge>& boundary) : boundary_(&boundary) {
    const auto outside = make_autograd_node<Outside>(boundary);
    std::unordered_map<AutogradEdge, std::uint32_t> positions;
    for (std::uint32_t i = 0; i < boundary.size(); ++i) {
      positions.emplace(boundary[i], i);
      ends_.emplace_back(outside, i);
    }
    for (AutogradNode* node : nodes) {
      for (AutogradEdge& edge : node->next_edges()) {
        if (const auto found = positions.find(edge); found != positions.end())
          *cut_.emplace_back(&edge) = ends_[found->second];
      }
    }
  }
  ~Cut() {
    for (AutogradEdge* edge : cut_) *edge = (*boundary_)[edge->input_nr];
  }

  Cut(const Cut&) = delete;
  Cut& operator=(const Cut&) = delete;

  // One for each edge of the boundary.
  [[nodiscard]] const std::vector<AutogradEdge>& ends() const { return ends_; }

 private:
  const std::vector<AutogradEdge>* boundary_;
  std::vector<AutogradEdge> ends_;
  std::vector<AutogradEdge*> cut_;
};

}  // namespace metafx::detail
