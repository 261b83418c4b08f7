#pragma once

// The sizes for which one derivation holds. Code chooses its kernels by whether a size passes a limit, or by which
// power of two divides it. So a region is captured at its corners, and at an odd and at a round size within.

#include <algorithm>
#include <metafx/sizes/size_range.hpp>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

class SizeRegion {
 public:
  // The regions around `sizes` that are worth a try, the widest first.
  static std::vector<SizeRegion> around(const Dims& sizes, std::span<const SizeRange> ranges) {
    std::vector<SizeRegion> regions;
    for (const Int shrinking : {1, 2, 8}) {
      // The last size is the likeliest to need alignment.
      for (const Int aligned : {Int{0}, Int{1}, sizes.size()}) {
        SizeRegion region;
        for (Int symbol = 0; symbol < sizes.size(); ++symbol)
          region.sides_.push_back(
              side_for(sizes[symbol], ranges[to_index(symbol)], shrinking, symbol >= sizes.size() - aligned));
        const bool is_a_point =
            std::ranges::all_of(region.sides_, [](const Side& side) { return side.least == side.most; });
        if (!is_a_point && std::ranges::find(regions, region) == regions.end()) regions.push_back(std::move(region));
      }
    }
    return regions;
  }

  [[nodiscard]] bool contains(const Dims& sizes) const {
    return std::ranges::equal(sides_, sizes, [](const Side& side, Int size) {
      return size >= side.least && size <= side.most && (size - side.least) % side.step == 0;
    });
  }

  // `first` and the others to capture it at.
  [[nodiscard]] std::vector<Dims> samples(const Dims& first) const {
    std::vector<Dims> all{first};
    const auto add = [&](const auto& size_of) {
      Dims sizes;
      for (const Side& side : sides_) sizes.push_back(size_of(side));
      if (std::ranges::find(all, sizes) == all.end()) all.push_back(sizes);
    };
    // One size after the other moves on, so that no two are mistaken for each other.
    Int turn = 0;
    add([&](const Side& side) {
      return side.at(((((side.steps() / 3) + turn++) % side.steps()) | 1) - (side.step == 1 ? side.least % 2 : 0));
    });
    add([](const Side& side) { return side.roundest(); });
    add([](const Side& side) { return side.least; });
    add([](const Side& side) { return side.most; });
    for (const Side& high : sides_) add([&](const Side& side) { return &side == &high ? side.most : side.least; });
    return all;
  }

  friend bool operator==(const SizeRegion&, const SizeRegion&) = default;

 private:
  static constexpr Int widest_alignment = 128;
  // With fewer, a formula could fit by chance.
  static constexpr Int least_steps = 5;

  // Every `step`th size from `least` to `most`.
  struct Side {
    Int least = 1;
    Int most = 1;
    Int step = 1;

    [[nodiscard]] Int steps() const { return ((most - least) / step) + 1; }
    [[nodiscard]] Int at(Int number) const { return std::min(least + (number * step), most); }

    [[nodiscard]] Int roundest() const {
      const Int late = at(steps() - 1 - (steps() / 4));
      for (Int alignment = widest_alignment; step == 1 && alignment > 1; alignment /= 2) {
        if (const Int size = late / alignment * alignment; size > least) return size;
      }
      return late;
    }

    friend bool operator==(const Side&, const Side&) = default;
  };

  static Side side_for(Int size, SizeRange range, Int shrinking, bool is_aligned) {
    // Those that are divided by the same power of two.
    const Int step = is_aligned ? std::min(2 * std::gcd(size, widest_alignment), widest_alignment) : 1;
    const Int below = std::max<Int>(size - std::max<Int>(range.least, 2), 0) / shrinking / step;
    const Int above = std::max<Int>(range.most - size, 0) / shrinking / step;
    if (size < 2 || size < range.least || size > range.most || below + above < least_steps) return {size, size};
    return {size - (below * step), size + (above * step), step};
  }

  std::vector<Side> sides_;
};

}  // namespace metafx::detail
