#pragma once

// The loss of a step, with or without data.

#include <ATen/ATen.h>

#include <algorithm>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/step/open_questions.hpp>
#include <metafx/step/step_options.hpp>
#include <span>

namespace metafx::detail {

inline at::Tensor sum_of(std::span<const at::Tensor> outputs, bool (at::TensorBase::*counts)() const) {
  at::Tensor total;
  for (const at::Tensor& output : outputs) {
    if (output.defined() && (output.*counts)()) total = total.defined() ? total + output.sum() : output.sum();
  }
  return total;
}

inline at::Tensor cross_entropy_of(const at::Tensor& scores,
                                   c10::function_ref<at::Tensor(const MetaTensor&)> make_target) {
  require<Error>(scores.dim() >= 1, "cross-entropy needs scores by class, and the output is ", meta_of(scores));
  const at::Tensor rows = scores.dim() == 3 ? scores.flatten(0, 1) : scores;
  Dims positions = meta_of(rows).sizes;
  positions.erase(class_dim(rows.dim()));
  return at::cross_entropy_loss(rows, make_target(meta(positions, DType::Int64)));
}

// It is undefined if no output needs a gradient.
inline at::Tensor loss_of(std::span<const at::Tensor> outputs, Loss loss,
                          c10::function_ref<at::Tensor(const MetaTensor&)> make_target) {
  require<Error>(loss != Loss::Own, "only an eager program has a loss of its own: let the model return it");
  if (loss != Loss::CrossEntropy) return sum_of(outputs, &at::TensorBase::requires_grad);
  const auto scores = std::ranges::find_if(
      outputs, [](const at::Tensor& output) { return output.defined() && output.requires_grad(); });
  return scores != outputs.end() ? cross_entropy_of(*scores, make_target) : at::Tensor();
}

}  // namespace metafx::detail
