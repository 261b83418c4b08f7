#pragma once

#include <metafx/meta/meta_tensor.hpp>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <vector>

namespace metafx::detail {

// The gradients of the outputs from which backward starts, when the loss is computed elsewhere.
struct OutputGradients {
  // One for each output that needs a gradient, and undefined if it gets none. By default they are as `likely_loss`
  // gives them.
  std::optional<std::vector<MetaTensor>> layouts{};
  Loss likely_loss = Loss::Sum;
  // Filled in, for each output.
  std::vector<char> needs_gradient{};

  static MetaTensor layout_of(const MetaTensor& tensor) {
    return {.sizes = tensor.sizes,
            .strides = tensor.strides,
            .storage_offset = tensor.storage_offset,
            .dtype = tensor.dtype};
  }
};

}  // namespace metafx::detail
