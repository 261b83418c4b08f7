#pragma once

// Evaluates a symbolic size as a .pt2 file spells it: Mul(Integer(2), Symbol('s0', positive=True, integer=True)).

#include <charconv>
#include <cstddef>
#include <functional>
#include <metafx/symbolic/size_arithmetic.hpp>
#include <string_view>
#include <system_error>
#include <vector>

namespace metafx::detail {

using SymbolValues = std::function<Int(std::string_view)>;

class SizeExpressionParser {
 public:
  SizeExpressionParser(std::string_view text, const SymbolValues& value_of)
      : text_(text), rest_(text), value_of_(&value_of) {}

  Scalar evaluate() {
    const Scalar value = expression(0);
    expect(rest_.empty());
    return value;
  }

 private:
  static constexpr int max_depth = 64;

  void expect(bool holds) const {
    require<Error>(holds, "cannot read the size expression '", text_.substr(0, 200), "'");
  }

  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  template <class Number>
  [[nodiscard]] Number number(std::string_view digits) const {
    Number value{};
    const char* const last = std::to_address(digits.end());
    const auto [end, error] = std::from_chars(std::to_address(digits.begin()), last, value);
    expect(error == std::errc() && end == last);
    return value;
  }

  // The quoted first argument. The keyword arguments after it say nothing about the value.
  std::string_view quoted_argument() {
    expect(accept("'") && rest_.find(')') != std::string_view::npos);
    std::string_view arguments = take_until(rest_, ")");
    return take_until(arguments, "'");
  }

  Scalar expression(int depth) {
    expect(depth < max_depth && accept(""));
    std::size_t length = rest_.starts_with('-') ? 1 : 0;
    while (length < rest_.size() && is_word_character(rest_[length])) ++length;
    const std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length);
    if (!accept("(")) return number<Int>(word);
    if (word == "Symbol") return (*value_of_)(quoted_argument());
    if (word == "Float") return number<double>(quoted_argument());

    std::vector<Scalar> arguments{expression(depth + 1)};
    while (accept(",")) arguments.push_back(expression(depth + 1));
    expect(accept(")"));
    return apply_size_function(word, arguments);
  }

  std::string_view text_;
  std::string_view rest_;
  const SymbolValues* value_of_;
};

inline Int evaluate_size(std::string_view expression, const SymbolValues& value_of) {
  const Scalar value = SizeExpressionParser(expression, value_of).evaluate();
  require<Error>(!value.is_floating_point() || value.to_double() == static_cast<double>(value.to_int()),
                 "a size comes out as the fraction ", value);
  return value.to_int();
}

}  // namespace metafx::detail
