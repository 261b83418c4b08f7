#pragma once

// Finds the module of each call that reads no parameter. C++ modules have no hooks that would say.

#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/text.hpp>
#include <metafx/trace/module_index.hpp>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

constexpr std::string_view common_module(std::string_view a, std::string_view b) {
  while (!is_within(b, a)) a = before_last(a, ".");
  return a;
}

class ModulePlacer {
 public:
  using Paths = std::set<std::string, std::less<>>;

  // `unplaced` calls have only the path of the scope around them. `scoped` modules marked their own extent.
  static void place(AnyGraph& graph, std::set<NodeId> unplaced, const Paths& scoped = {}) {
    ModulePlacer placer(graph, std::move(unplaced), scoped);
    placer.follow_sequences(placer.calls_, 1);
    placer.follow_sequences(placer.calls_ | std::views::reverse, -1);
    placer.fill_gaps();
  }

 private:
  ModulePlacer(AnyGraph& graph, std::set<NodeId> unplaced, const Paths& scoped)
      : graph_(&graph), modules_(graph.annotations().modules), unplaced_(std::move(unplaced)), scoped_(&scoped) {
    for (const AnyNode node : graph.nodes()) {
      if (node.is_call()) calls_.push_back(node);
    }
  }

  // Next to a layer of a Sequential, a call that is what the next layer would make is that layer's.
  void follow_sequences(const auto& calls, std::ptrdiff_t step) {
    std::string_view previous;
    for (const AnyNode call : calls) {
      if (unplaced_.contains(call.id()) && modules_.is_simple_layer(previous)) {
        const ModuleInfo* next = modules_.in_sequence(previous, step);
        while (next != nullptr && next->type == "Identity") next = modules_.in_sequence(next->path, step);
        if (next != nullptr && next->is_builtin && !next->has_state && is_call_of(*next, call.op().name())) {
          graph_->set_module(call.id(), next->path);
          unplaced_.erase(call.id());
        }
      }
      previous = unplaced_.contains(call.id()) ? "" : call.module();
    }
  }

  // The rest go to the innermost module around the placed calls on both sides.
  // So attention between `attn.qkv` and `attn.proj` goes to `attn`.
  void fill_gaps() {
    std::string_view previous;
    std::vector<AnyNode> gap;
    for (const AnyNode call : calls_) {
      if (unplaced_.contains(call.id())) {
        gap.push_back(call);
        continue;
      }
      for (const AnyNode inside : gap) refine(inside, common_module(previous, call.module()));
      gap.clear();
      previous = call.module();
    }
  }

  // Between two calls of one layer, or of one scoped module, a call is outside both.
  void refine(AnyNode call, std::string_view guess) {
    if (!is_within(guess, call.module())) return;
    if (guess != call.module() && modules_.is_simple_layer(guess)) guess = before_last(guess, ".");
    for (std::string_view path = guess; path.size() > call.module().size(); path = before_last(path, ".")) {
      if (scoped_->contains(path)) guess = before_last(path, ".");
    }
    graph_->set_module(call.id(), guess);
  }

  AnyGraph* graph_;
  ModuleIndex modules_;
  std::set<NodeId> unplaced_;
  const Paths* scoped_;
  std::vector<AnyNode> calls_;
};

}  // namespace metafx::detail
