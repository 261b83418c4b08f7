#pragma once

#include <metafx/support/arithmetic.hpp>

namespace metafx::detail {

// The versions of the JSON that is written. Every earlier one can be loaded.
inline constexpr Int graph_format_version = 1;
inline constexpr Int plan_format_version = 1;

}  // namespace metafx::detail
