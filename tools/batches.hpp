#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <metafx/plan/largest_batch.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "subject.hpp"

namespace metafx::cli {

// The model at every batch size.
class Batches {
 public:
  explicit Batches(const Subject& subject) : subject_(&subject), usual_(std::max<Int>(first_size(subject.graph()), 1)) {
    require<Error>(next_allowed(1).has_value(), refusal_);
  }

  // The least batch from `batch` on that the model takes. Its guards may allow only some, such as the multiples of 8.
  std::optional<Int> next_allowed(Int batch) {
    for (Int tried = batch; tried < batch + (subject_->has_guards() ? widest_gap : 1); ++tried) {
      if (graph_for(tried)) return tried;
    }
    const Int multiple = detail::ceil_div(batch, usual_) * usual_;
    return graph_for(multiple) ? std::optional(multiple) : std::nullopt;
  }

  // Nothing, if the model refuses that size.
  const std::optional<Graph<>>& graph_for(Int batch) {
    if (batch == std::exchange(latest_batch_, batch)) return latest_;
    try {
      latest_ = subject_->graph_for(with_batch(subject_->options().sizes, batch));
    } catch (const Error& error) {
      refusal_ = error.what();
      latest_.reset();
    }
    return latest_;
  }

  // The largest batch after `known` that is allowed and `fits`, or else `known`.
  Int largest_after(Int known, const std::function<bool(const Graph<>&)>& fits) {
    Int found = known;
    largest_batch([&](Int more) {
      if (known + more <= found) return true;
      const std::optional<Int> allowed = next_allowed(known + more);
      if (!allowed || !fits(graph_for(*allowed).value())) return false;
      found = *allowed;
      return true;
    });
    return found;
  }

  // The largest from `least` on whose `need` in bytes is within `budget`, or else the one before `least`.
  Int largest_within(Int least, Int budget, const std::function<Int(const Graph<>&)>& need) {
    Int found = least - 1;
    std::map<Int, Int> needs;
    const auto need_of_allowed = [&](Int batch) -> std::optional<Int> {
      const std::optional<Int> allowed = next_allowed(batch);
      if (!allowed) return std::nullopt;
      if (!needs.contains(*allowed)) needs[*allowed] = need(graph_for(*allowed).value());
      if (needs[*allowed] <= budget) found = std::max(found, *allowed);
      return needs[*allowed];
    };
    largest_batch_within(budget, need_of_allowed, least);
    return found;
  }

  [[nodiscard]] const std::string& refusal() const { return refusal_; }

 private:
  static constexpr Int widest_gap = 128;

  const Subject* subject_;
  Int usual_;
  Int latest_batch_ = 0;
  std::optional<Graph<>> latest_;
  std::string refusal_;
};

}  // namespace metafx::cli
