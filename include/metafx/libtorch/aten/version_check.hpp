#pragma once

// It comes before LibTorch's other headers, so that an old release is the first error.

#if !__has_include(<torch/version.h>)
#error "metafx cannot find LibTorch: add its include/ and include/torch/csrc/api/include/ to the include path"
#endif

#include <torch/version.h>

#include <metafx/op/libtorch_release.hpp>

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR < 211
#error "metafx needs LibTorch 2.11 or newer"
#endif

namespace metafx::detail {

inline const int linked_libtorch_release = libtorch_release = (100 * TORCH_VERSION_MAJOR) + TORCH_VERSION_MINOR;

}  // namespace metafx::detail
