#pragma once

#include <algorithm>
#include <map>
#include <metafx/support/arithmetic.hpp>

namespace metafx::detail {

// A set of whole numbers, kept as half-open intervals.
class IntervalSet {
 public:
  // How many of those from `first` up to `end` are in the set.
  [[nodiscard]] Int count(Int first, Int end) const {
    Int found = 0;
    for (auto part = by_end_.upper_bound(first); part != by_end_.end() && part->second < end; ++part)
      found += std::min(part->first, end) - std::max(part->second, first);
    return found;
  }

  void insert(Int first, Int end) {
    for (auto part = by_end_.lower_bound(first); part != by_end_.end() && part->second <= end;) {
      first = std::min(first, part->second);
      end = std::max(end, part->first);
      part = by_end_.erase(part);
    }
    by_end_[end] = first;
  }

  void erase(Int first, Int end) {
    for (auto part = by_end_.upper_bound(first); part != by_end_.end() && part->second < end;) {
      if (part->second < first) by_end_[first] = part->second;
      if (part->first > end) {
        part->second = end;
        return;
      }
      part = by_end_.erase(part);
    }
  }

 private:
  // From the end of each interval to its first number.
  std::map<Int, Int> by_end_;
};

}  // namespace metafx::detail
