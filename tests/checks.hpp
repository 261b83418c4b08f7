#pragma once

// LibTorch has a CHECK macro too, and the later one wins, so this header comes after LibTorch's.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <metafx/support/error.hpp>
#include <string>

namespace metafx {

// For CHECK_THROWS_WITH.
inline auto says(const std::string& part) { return Catch::Matchers::ContainsSubstring(part); }

template <class T>
std::string text_of(const T& printable) {
  return detail::concat(printable);
}

}  // namespace metafx
