#pragma once

#include <metafx/profile/throughput.hpp>
#include <optional>

namespace metafx {

/// What it takes to train on so many tokens, with no pause and no failure.
struct TrainingCost {
  double tokens = 0;
  /// The time on all GPUs at once.
  double days = 0;
  double gpu_hours = 0;
  /// In the currency of the price, if that was given.
  std::optional<double> cost{};
};

/// What so many `tokens` take on `gpus` that together have this `speed`. The `price` is for an hour of one GPU.
inline TrainingCost training_cost(const Throughput& speed, Int gpus, double tokens, std::optional<double> price = {}) {
  require<Error>(speed.tokens_per_second.has_value(),
                 "the model's first input is no matrix of token ids, so its tokens cannot be counted");
  const double hours = tokens / *speed.tokens_per_second / 3600;
  const double gpu_hours = hours * static_cast<double>(gpus);
  return {tokens, hours / 24, gpu_hours, price ? std::optional(*price * gpu_hours) : std::nullopt};
}

}  // namespace metafx
