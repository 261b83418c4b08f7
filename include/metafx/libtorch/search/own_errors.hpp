#pragma once

#include <c10/util/Exception.h>

#include <metafx/support/error.hpp>
#include <metafx/support/text.hpp>
#include <string_view>

namespace metafx::detail {

// A model refuses a size with `TORCH_CHECK`, and the core knows only `Error`.
auto with_own_errors(const auto& trace) {
  try {
    return trace();
  } catch (const c10::Error& error) {
    std::string_view message = error.what_without_backtrace();
    fail(take_until(message, "\n"));
  }
}

}  // namespace metafx::detail
