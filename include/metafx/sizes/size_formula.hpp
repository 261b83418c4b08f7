#pragma once

// An integer of a graph as a formula of sizes, found from its values in several captures.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <metafx/support/arithmetic.hpp>
#include <metafx/support/inline_vector.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// One integer in each capture.
using Series = std::vector<Int>;

inline bool is_constant(const Series& series) {
  return std::ranges::adjacent_find(series, std::not_equal_to()) == series.end();
}

// `factor` times a product of variables, plus `offset`.
struct SizeFormula {
  Int factor = 0;
  InlineVector<std::size_t, 3> variables{};
  Int offset = 0;

  Int operator()(std::span<const Int> values) const {
    Int product = factor;
    for (const std::size_t variable : variables) product = checked_mul(product, values[variable]);
    return checked_add(product, offset);
  }
};

// A list of integers, some of which are formulas.
class SizedList {
 public:
  SizedList() = default;
  SizedList(std::vector<Int> items, std::vector<std::pair<std::size_t, SizeFormula>> formulas)
      : items_(std::move(items)), formulas_(std::move(formulas)) {}

  [[nodiscard]] bool varies() const { return !formulas_.empty(); }

  const std::vector<Int>& operator()(std::span<const Int> values) {
    for (const auto& [position, formula] : formulas_) items_[position] = formula(values);
    return items_;
  }

 private:
  std::vector<Int> items_;
  std::vector<std::pair<std::size_t, SizeFormula>> formulas_;
};

// The sizes that formulas may use: first those that the caller gives, and then those that shape rules have made.
class SizeVariables {
 public:
  // Returns whether it is a new one, and so has got the next number.
  bool add(const Series& series) {
    if (is_constant(series) || std::ranges::find(known_, series) != known_.end()) return false;
    known_.push_back(series);
    return true;
  }

  // `lists` has one from each capture.
  std::optional<SizedList> list_for(std::span<const std::vector<Int>> lists) {
    const std::size_t length = lists.front().size();
    if (std::ranges::any_of(lists, [&](const auto& list) { return list.size() != length; })) return std::nullopt;
    std::vector<std::pair<std::size_t, SizeFormula>> formulas;
    Series series(lists.size());
    for (std::size_t position = 0; position < length; ++position) {
      std::ranges::transform(lists, series.begin(), [&](const auto& list) { return list[position]; });
      if (is_constant(series)) continue;
      std::optional<SizeFormula>& formula = found_[series];
      if (!formula) formula = simplest_for(series);
      if (!formula) return std::nullopt;
      formulas.emplace_back(position, *formula);
    }
    return SizedList(lists.front(), std::move(formulas));
  }

 private:
  using Variables = InlineVector<std::size_t, 3>;

  [[nodiscard]] std::optional<SizeFormula> simplest_for(const Series& series) const {
    std::vector<Variables> products(1);
    for (std::size_t next = 0; next < products.size(); ++next) {
      const Variables product = products[next];
      if (const auto formula = product.empty() ? std::nullopt : formula_of(product, series)) return formula;
      for (std::size_t more = product.empty() ? 0 : product.back(); product.size() < 3 && more < known_.size(); ++more)
        products.emplace_back(product).push_back(more);
    }
    return std::nullopt;
  }

  // Only a single variable may have an offset.
  [[nodiscard]] std::optional<SizeFormula> formula_of(const Variables& variables, const Series& series) const {
    using Wide = __int128_t;
    constexpr Wide most = Wide{1} << 62U;
    std::vector<Wide> products(series.size(), 1);
    for (std::size_t capture = 0; capture < series.size(); ++capture) {
      for (const std::size_t variable : variables)
        products[capture] = std::min(products[capture] * known_[variable][capture], most);
    }
    const auto [least, largest] = std::ranges::minmax_element(products);
    if (*least == *largest || *largest == most) return std::nullopt;
    const Wide at_least = series[to_index(least - products.begin())];
    const Wide factor = (series[to_index(largest - products.begin())] - at_least) / (*largest - *least);
    const Wide offset = at_least - (factor * *least);
    if (std::max(factor, -factor) > most || std::max(offset, -offset) > (variables.size() > 1 ? 0 : most))
      return std::nullopt;
    if (!std::ranges::equal(series, products, {}, {}, [&](Wide product) { return (factor * product) + offset; }))
      return std::nullopt;
    return SizeFormula{static_cast<Int>(factor), variables, static_cast<Int>(offset)};
  }

  std::vector<Series> known_;
  std::map<Series, std::optional<SizeFormula>> found_;
};

}  // namespace metafx::detail
