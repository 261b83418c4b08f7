#pragma once

#include <chrono>
#include <iostream>
#include <string_view>

#include "terminal.hpp"

namespace metafx::cli {

// On a terminal, one line that tells how far long work has come. It goes when the work has ended.
class Progress {
 public:
  explicit Progress(std::chrono::seconds silence = std::chrono::seconds(2)) : first_(Clock::now() + silence) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_shown_) std::cerr << clear_line << std::flush;
  }

  void show(std::string_view text) {
    if (!is_terminal(STDERR_FILENO) || Clock::now() < first_) return;
    is_shown_ = true;
    std::cerr << clear_line << detail::printable(text) << std::flush;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto clear_line = "\r\x1b[K";

  Clock::time_point first_;
  bool is_shown_ = false;
};

}  // namespace metafx::cli
