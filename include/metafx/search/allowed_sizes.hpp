#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <metafx/plan/largest_batch.hpp>
#include <optional>
#include <string>
#include <utility>

namespace metafx {

/// A model at every value of one size, such as its batch.
struct ModelAtSizes {
  /// It throws an `Error` for a size that the model does not take.
  std::function<AnyGraph(Int size)> graph_for;
  /// Where a size is refused, the multiples of this one are tried.
  Int usual = 1;
  /// Before that, so many sizes in a row are tried.
  Int widest_gap = 1;
};

namespace detail {

class AllowedSizes {
 public:
  explicit AllowedSizes(ModelAtSizes model) : model_(std::move(model)) {
    require<Error>(next_allowed(1).has_value(), refusal_);
  }

  // The least from `size` on that the model takes. Its guards may allow only some, such as the multiples of 8.
  std::optional<Int> next_allowed(Int size) {
    for (Int tried = size; tried < size + model_.widest_gap; ++tried) {
      if (graph_for(tried)) return tried;
    }
    const Int multiple = rounded_up(size, model_.usual);
    return graph_for(multiple) ? std::optional(multiple) : std::nullopt;
  }

  // Nothing, if the model refuses that size.
  const std::optional<AnyGraph>& graph_for(Int size) {
    if (size == std::exchange(latest_size_, size)) return latest_;
    try {
      latest_ = model_.graph_for(size);
    } catch (const Error& error) {
      refusal_ = error.what();
      latest_.reset();
    }
    return latest_;
  }

  // The largest after `known` that is allowed and `fits`, or else `known`.
  Int largest_after(Int known, const std::function<bool(Int, const AnyGraph&)>& fits) {
    Int found = known;
    largest_batch([&](Int more) {
      if (known + more <= found) return true;
      const std::optional<Int> allowed = next_allowed(known + more);
      if (!allowed || !fits(*allowed, graph_for(*allowed).value())) return false;
      found = *allowed;
      return true;
    });
    return found;
  }

  // The largest from `least` on whose `need` in bytes is within `budget`, or else the one before `least`.
  Int largest_within(Int least, Int budget, const std::function<Int(Int, const AnyGraph&)>& need) {
    Int found = least - 1;
    std::map<Int, Int> needs;
    const auto need_of_allowed = [&](Int size) -> std::optional<Int> {
      const std::optional<Int> allowed = next_allowed(size);
      if (!allowed) return std::nullopt;
      if (!needs.contains(*allowed)) needs[*allowed] = need(*allowed, graph_for(*allowed).value());
      if (needs[*allowed] <= budget) found = std::max(found, *allowed);
      return needs[*allowed];
    };
    largest_batch_within(budget, need_of_allowed, least);
    return found;
  }

  [[nodiscard]] const std::string& refusal() const { return refusal_; }

 private:
  ModelAtSizes model_;
  Int latest_size_ = 0;
  std::optional<AnyGraph> latest_;
  std::string refusal_;
};

}  // namespace detail
}  // namespace metafx
