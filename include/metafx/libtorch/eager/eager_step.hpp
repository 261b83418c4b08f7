#pragma once

#include <functional>
#include <metafx/libtorch/aten/convert.hpp>

namespace metafx::detail {

// The parts of a step that are the program's own.
struct EagerStep {
  // Returns the model's outputs.
  std::function<Tensors()> forward;
  // For `Loss::Own`. It is called after `forward`.
  std::function<at::Tensor()> loss{};
};

}  // namespace metafx::detail
