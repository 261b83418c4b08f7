#pragma once

#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx {

/// What one real step gave.
struct Measurement {
  /// The sum of the outputs that need a gradient or, if none does, of those that are floating point.
  double loss = 0;
  /// The 2-norm of all the parameters' gradients together. Nothing in inference.
  std::optional<double> gradient_norm{};
  /// The most bytes alive between two kernels, parameters, buffers and inputs included.
  Int peak_bytes = 0;
  /// What forward and the loss left alive for backward.
  Int saved_bytes = 0;
  /// The names of the kernels of the last batch and of the update, in order.
  std::vector<std::string> kernels{};
  /// The peak with the kernels' scratch space. On a GPU it is `max_memory_allocated` over two steps.
  std::optional<Int> allocated_bytes{};
  /// On a GPU: `max_memory_reserved` over those.
  std::optional<Int> reserved_bytes{};
  /// The median of three further steps. Nothing for the default device, which has no time to compare with.
  std::optional<double> seconds{};
};

}  // namespace metafx
