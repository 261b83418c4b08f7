#pragma once

// All that generated code needs of metafx. It compiles no op's rules.

#include <metafx/libtorch/aten/version_check.hpp>
// The rest.
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <limits>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/run/checkpoint.hpp>
#include <metafx/libtorch/run/offload.hpp>
#include <metafx/libtorch/run/traced_function.hpp>
#include <utility>
#include <vector>

namespace metafx {

/// Calls any registered operator, such as `"mylib::gram"`, with all its arguments, and returns the tensors that it
/// gives.
inline std::vector<at::Tensor> call_operator(const char* name, const char* overload,
                                             std::vector<c10::IValue> arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, overload).callBoxed(arguments);
  return detail::tensors_among(arguments);
}

/// Returns `function(args...)`, and keeps what it saves for backward in host memory until then. The function must leave
/// no tensor that it makes anywhere but in its result.
template <class F, class... Args>
auto offload(F function, Args... args) {
  std::optional<decltype(function(args...))> result;
  detail::run_offloaded([&] { return detail::flatten_tensors(result.emplace(function(std::move(args)...))).tensors; });
  return std::move(*result);
}

}  // namespace metafx
