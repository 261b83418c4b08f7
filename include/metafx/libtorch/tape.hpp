#pragma once

// The part of autograd's graph that one stretch of a program made.

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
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
class Stretch {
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

}  // namespace metafx::detail
