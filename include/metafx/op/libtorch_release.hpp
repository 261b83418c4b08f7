#pragma once

#include <type_traits>

namespace metafx::detail {

// The release whose kernels the rules follow, as 100 * major + minor. A program that includes LibTorch through metafx
// sets it to that release as it starts.
inline constexpr int usual_libtorch_release = 213;
inline int libtorch_release = usual_libtorch_release;

constexpr bool libtorch_is_before(int major, int minor) {
  return (std::is_constant_evaluated() ? usual_libtorch_release : libtorch_release) < (100 * major) + minor;
}

}  // namespace metafx::detail
