#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace metafx::detail::html {

// A chart of one figure against another, for the top of a page.
struct Plot {
  enum class Unit : std::uint8_t { Count, Bytes, Seconds };

  struct Axis {
    std::string name;
    Unit unit = Unit::Count;
  };

  struct Point {
    double x = 0;
    double y = 0;
    std::string label{};
    // One that does not is drawn hollow.
    bool fits = true;
  };

  struct Series {
    std::string name;
    bool is_line = true;
    std::vector<Point> points{};
  };

  std::string title;
  Axis x;
  Axis y;
  std::vector<Series> series{};
  std::optional<double> x_limit{};
};

}  // namespace metafx::detail::html
