#pragma once

// What a step takes for granted because it has no data.

#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <metafx/ir/annotations.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/ops/statistics.hpp>
#include <string>
#include <string_view>

namespace metafx::detail {

// Some of LibTorch's derivatives look for zeros or NaNs, and have a slower formula for them.
inline bool has_formula_for_special_data(std::string_view derivative) {
  constexpr std::array looking{"ProdBackward",   "CumprodBackward",   "MaxBackward",           "MinBackward",
                               "MedianBackward", "NanmedianBackward", "ScatterReduceBackward", "IndexReduceBackward"};
  return std::ranges::any_of(looking, [&](const char* stem) { return derivative.starts_with(stem); });
}

// As `SessionListener::assumes_ordinary_data`.
inline bool assume_ordinary_data(Peculiarity question, bool in_backward, Annotations& notes) {
  const auto derivative = in_backward ? torch::autograd::get_current_node() : nullptr;
  if (!derivative) {
    if (question == Peculiarity::Equality)
      add_once(notes.assumptions, "Distinct tensors that equal() compares have different data.");
    return question == Peculiarity::Equality;
  }
  const std::string name = derivative->name();
  if (question != Peculiarity::Equality && !has_formula_for_special_data(name)) return false;
  add_once(notes.assumptions, name + " looks at the data, and finds no zero, NaN or other special case.");
  add_once(notes.lost_gradients, name + " depends on data");
  return true;
}

inline void note_assumptions(const DispatchedCall& call, Device device, Annotations& notes) {
  if (call.facts.peculiarity != Peculiarity::Recurrent || device != Device::CUDA) return;
  add_once(notes.assumptions, concat("cuDNN does not publish the memory that it needs for ", short_name(call.schema),
                                     ", so that is an estimate."));
}

inline void note_assumptions(const AnyOp& kernel, Annotations& notes) {
  const auto count = kernel.as<ops::Bincount>();
  if (!count) return;
  add_once(notes.assumptions, concat("The values that bincount counts are below ",
                                     count->minlength > 0 ? "its minlength." : "their number."));
}

}  // namespace metafx::detail
