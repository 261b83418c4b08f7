#pragma once

// What a step's options may leave open, though it could turn a verdict: the loss, and the mode of the model.

#include <algorithm>
#include <metafx/analysis/training_mode.hpp>
#include <metafx/step/step_options.hpp>
#include <vector>

namespace metafx::detail {

// The classes are last for a batch of rows or of sequences, and second for one of images.
constexpr Int class_dim(Int rank) { return rank > 3 ? 1 : rank - 1; }

constexpr bool could_be_loss(const MetaTensor& output) { return output.requires_grad && output.numel() == 1; }

// Whether no loss was chosen, the model returns none, and its first output with a gradient could be scores by class.
inline bool could_take_cross_entropy(const AnyGraph& forward, const StepOptions& options) {
  if (options.loss != Loss::Unstated || options.inference) return false;
  std::vector<MetaTensor> outputs;
  forward.gather_metadata(forward.results(), outputs);
  const auto first = std::ranges::find_if(outputs, &MetaTensor::requires_grad);
  if (first == outputs.end() || std::ranges::any_of(outputs, could_be_loss)) return false;
  return is_floating_point(first->dtype) && first->dim() >= 2 && first->numel() > 0 &&
         first->size(class_dim(first->dim())) >= 2;
}

inline StepOptions with_loss(StepOptions options, Loss loss) {
  options.loss = loss;
  return options;
}

// For work that gives no verdict, and so needs no second capture.
inline StepOptions with_stated_loss(const StepOptions& options) {
  return with_loss(options, options.loss == Loss::Unstated ? Loss::Sum : options.loss);
}

// Whether the step trains a model whose dropout and batch norm are all in evaluation mode.
inline bool trains_in_eval_mode(const AnyGraph& forward, const StepOptions& options) {
  return !options.inference && mode_of_calls(forward) == false;
}

inline constexpr auto how_to_state_the_mode =
    "export the model after train(), or say which is meant: --inference, or --eval-mode to train it as it is";

inline constexpr auto how_to_state_an_eager_mode =
    "call train() first, or say which is meant: inference=True, or eval_mode=True to train it as it is";

}  // namespace metafx::detail
