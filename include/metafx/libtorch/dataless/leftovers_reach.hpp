#pragma once

#include <cstdint>

namespace metafx::detail {

// Which of the tensors that outlive a run without data are made real. Each includes those before it.
enum class LeftoversReach : std::uint8_t {
  KnownValues,  // those whose values the run has followed
  Constants,    // all that depend on no input
  State,        // those that took the place of a real one; for a single forward, which drops no real batch
};

}  // namespace metafx::detail
