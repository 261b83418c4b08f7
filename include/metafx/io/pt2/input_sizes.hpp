#pragma once

#include <functional>
#include <map>
#include <metafx/meta/dims.hpp>
#include <optional>
#include <string>

namespace metafx {

/// The sizes for which an exported program is read. What is not given stays as it was exported.
struct InputSizes {
  /// The first dimension of every input in which that is dynamic.
  std::optional<Int> batch{};
  /// Whole sizes, by the input's name. They take precedence over `batch`.
  std::map<std::string, Dims, std::less<>> inputs{};
  /// Whether an input needs a gradient, by its name. By default it does if it did when it was exported.
  std::map<std::string, bool, std::less<>> requires_grad{};
};

}  // namespace metafx
