#pragma once

#include <exception>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace compat {

inline void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

template <class Error>
bool throws(const auto& action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

inline std::string written(const auto& write) {
  std::ostringstream out;
  write(out);
  return out.str();
}

inline bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

int run(const auto&... checks) {
  try {
    (checks(), ...);
  } catch (const std::exception& error) {
    std::cerr << "failed: " << error.what() << '\n';
    return 1;
  }
  std::cout << "ok\n";
  return 0;
}

}  // namespace compat
