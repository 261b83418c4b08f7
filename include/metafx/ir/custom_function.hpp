#pragma once

#include <cstddef>

namespace metafx::detail {

// How a call with a derivative of its own divides its tensors.
struct CustomFunction {
  // The first operands, which get a gradient.
  std::size_t inputs = 0;
  // The first results, which need one.
  std::size_t outputs = 0;
  // What forward returns after this many is saved for backward.
  std::size_t results = 0;
};

}  // namespace metafx::detail
