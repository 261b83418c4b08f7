#pragma once

// Moves what a part of a program saves for backward to host memory, and back when backward comes to it.

#include <functional>
#include <metafx/libtorch/aten/convert.hpp>

namespace metafx::detail {

// `function` must let no tensor escape but its results: whatever else it made that is still alive, autograd holds.
// Tensors on the CPU are in host memory already, and are moved only if `also_from_cpu`.
Tensors run_offloaded(const std::function<Tensors()>& function, bool also_from_cpu = false);

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/libtorch/run/offload.ipp>
#endif
