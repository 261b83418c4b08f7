#pragma once

#include <metafx/support/arithmetic.hpp>
#include <optional>

namespace metafx {

/// What one real step gave.
struct Measurement {
  /// The sum of the outputs that need a gradient or, if none does, of those that are floating point.
  double loss = 0;
  /// The 2-norm of all the parameters' gradients together. Nothing in inference.
  std::optional<double> gradient_norm{};
  /// The most bytes alive between two kernels, parameters, buffers and inputs included.
  Int peak_bytes = 0;
};

}  // namespace metafx
