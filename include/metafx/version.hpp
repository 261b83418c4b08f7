#pragma once

#include <string_view>

namespace metafx {

/// The release that these headers belong to.
inline constexpr std::string_view version = "0.1.0";

}  // namespace metafx
