#pragma once

#include <chrono>
#include <iostream>
#include <string_view>

#include "terminal.hpp"

namespace metafx::cli {

// Tells on standard error how far long work has come. A terminal has one line that changes and then goes. A log gets a
// line now and then.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_shown_ && is_terminal(STDERR_FILENO)) std::cerr << clear_line << std::flush;
  }

  void show(std::string_view text) {
    using namespace std::chrono_literals;
    if (Clock::now() < next_) return;
    is_shown_ = true;
    if (is_terminal(STDERR_FILENO)) {
      std::cerr << clear_line << text << std::flush;
      next_ = Clock::now() + 100ms;
    } else {
      std::cerr << "metafx: " << text << '\n';
      next_ = Clock::now() + 10s;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto clear_line = "\r\x1b[K";

  Clock::time_point next_ = Clock::now() + std::chrono::seconds(2);
  bool is_shown_ = false;
};

}  // namespace metafx::cli
