#pragma once

#include <metafx/profile/profile.hpp>

namespace metafx {

/// The values that one size takes, such as the batch, from `least` to `most`. Each is one symbol of a `SymbolicStep`.
struct SizeRange {
  Int least = 1;
  Int most = 1;
};

/// The main figures of a `Profile`.
struct StepFigures {
  ForwardBackward flops{};
  Int saved_bytes = 0;
  Int peak_bytes = 0;

  friend constexpr bool operator==(const StepFigures&, const StepFigures&) = default;
};

}  // namespace metafx
