#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ir/verify.hpp>
#include <set>
#include <tuple>
#include <utility>

namespace metafx {

/// A pass is any callable that edits a graph and returns whether it changed it.
template <class P, class G = Graph<>>
concept Pass = std::predicate<const P&, G&>;

namespace detail {

template <class G, std::invocable<G&> P>
bool run_pass(P& pass, G& graph) {
  static_assert(std::predicate<P&, G&>, "a pass must return whether it changed the graph, as Rewriter::finish() does");
  if constexpr (std::predicate<P&, G&>) {
    return pass(graph);
  } else {
    return false;
  }
}

// Passes that run in turn. It is a pass itself.
template <class... Passes>
class Pipeline {
 public:
  constexpr explicit Pipeline(Passes... passes) : passes_(std::move(passes)...) {}

  // The same pipeline, which also verifies the graph after each pass.
  [[nodiscard]] constexpr Pipeline verified() const {
    Pipeline checked = *this;
    checked.verifies_ = true;
    return checked;
  }

  template <std::derived_from<AnyGraph> G>
    requires(std::invocable<const Passes&, G&> && ...)
  bool operator()(G& graph) const {
    bool has_changed = false;
    std::size_t step = 0;
    const auto run = [&](const auto& pass) {
      has_changed = run_pass(pass, graph) || has_changed;
      if (verifies_) verify_after(graph, ++step);
    };
    std::apply([&](const Passes&... each) { (run(each), ...); }, passes_);
    return has_changed;
  }

 private:
  static void verify_after(const AnyGraph& graph, std::size_t step) {
    try {
      verify(graph);
    } catch (const GraphError& error) {
      fail<GraphError>("after pass ", step, " of ", sizeof...(Passes), ": ", error.what());
    }
  }

  std::tuple<Passes...> passes_;
  bool verifies_ = false;
};

}  // namespace detail

/// A pass that runs `passes` in turn: `pipeline(split_bias, eliminate_dead_code)(graph)`. Its `verified()` gives one
/// that verifies the graph after each.
template <class... Passes>
constexpr detail::Pipeline<Passes...> pipeline(Passes... passes) {
  return detail::Pipeline<Passes...>(std::move(passes)...);
}

/// A pass that repeats `pass` until the graph stays the same. It throws a `GraphError` when the graph comes back to an
/// earlier form, or is still changing after `most_rounds`.
template <class P>
constexpr auto fixed_point(P pass, std::size_t most_rounds = 100) {
  return [pass = std::move(pass), most_rounds]<std::derived_from<AnyGraph> G>(G& graph) {
    std::set<std::uint64_t> seen{fingerprint(graph)};
    for (std::size_t round = 1; detail::run_pass(pass, graph); ++round) {
      require<GraphError>(seen.insert(fingerprint(graph)).second, "the passes go round in a loop: round ", round,
                          " gave a graph that they had before");
      require<GraphError>(round < most_rounds, "the passes still change the graph after ", round, " rounds");
    }
    return seen.size() > 1;
  };
}

}  // namespace metafx
