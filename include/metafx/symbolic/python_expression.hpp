#pragma once

// Evaluates a condition on sizes as export prints it in Python: (L['x'].size()[0] % 8) == 0.

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <limits>
#include <memory>
#include <metafx/symbolic/size_arithmetic.hpp>
#include <string_view>
#include <vector>

namespace metafx::detail {

// A value that an expression reads from its frame, such as `L['batch'][0].size()[1]`.
struct FrameValue {
  // "batch" and "0".
  std::vector<std::string_view> keys{};
  // "size", or empty for a plain integer.
  std::string_view method{};
  Int dim = 0;
};

class PythonExpression {
 public:
  using Frame = std::function<Int(const FrameValue&)>;

  static Scalar evaluate(std::string_view text, const Frame& frame) {
    PythonExpression parser(text, frame);
    const Scalar value = parser.conditional();
    parser.expect(trimmed(parser.rest_).empty());
    return value;
  }

 private:
  struct Operator {
    std::string_view token;
    int precedence;
    std::string_view function;
  };

  static constexpr int not_precedence = 3;
  static constexpr int sign_precedence = 9;
  static constexpr int max_depth = 256;
  // A token comes before those that it begins with.
  static constexpr auto operators = std::to_array<Operator>({{"or ", 1, "or_"},
                                                             {"and ", 2, "and_"},
                                                             {"<<", 6, "lshift"},
                                                             {">>", 6, "rshift"},
                                                             {"==", 4, "eq"},
                                                             {"!=", 4, "ne"},
                                                             {"<=", 4, "le"},
                                                             {">=", 4, "ge"},
                                                             {"<", 4, "lt"},
                                                             {">", 4, "gt"},
                                                             {"|", 5, "or_"},
                                                             {"&", 5, "and_"},
                                                             {"+", 7, "add"},
                                                             {"-", 7, "sub"},
                                                             {"**", 10, "pow"},
                                                             {"*", 8, "mul"},
                                                             {"//", 8, "floordiv"},
                                                             {"/", 8, "truediv"},
                                                             {"%", 8, "mod"}});

  PythonExpression(std::string_view text, const Frame& frame) : rest_(text), frame_(&frame) {}

  void expect(bool holds) const { require<Error>(holds, "it cannot be read from '", rest_.substr(0, 40), "' on"); }

  bool is_next(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!is_next(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view word() {
    const std::string_view taken(rest_.begin(), std::ranges::find_if_not(rest_, is_word_character));
    expect(!taken.empty());
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Scalar conditional() {
    const Scalar value = binary(0);
    if (!accept("if ")) return value;
    const bool holds = size_arithmetic::truth(binary(0));
    expect(accept("else ") && ++depth_ < max_depth);
    const Scalar otherwise = conditional();
    return holds ? value : otherwise;
  }

  // Takes the operators that bind more tightly than `weakest`.
  Scalar binary(int weakest) {
    expect(++depth_ < max_depth);
    Scalar value = unary();
    for (;;) {
      const auto* next = std::ranges::find_if(operators, [&](const Operator& op) { return is_next(op.token); });
      if (next == operators.end() || next->precedence <= weakest) break;
      accept(next->token);
      const Scalar right = binary(next->function == "pow" ? sign_precedence : next->precedence);
      value = apply_size_function(next->function, std::array{value, right});
    }
    --depth_;
    return value;
  }

  Scalar unary() {
    if (accept("not ")) return !size_arithmetic::truth(binary(not_precedence));
    if (accept("-")) return size_arithmetic::subtract(0, binary(sign_precedence));
    if (accept("(")) return arguments().front();
    if (is_next("L[")) return (*frame_)(frame_value());
    return !rest_.empty() && is_digit(rest_.front()) ? number() : named();
  }

  Scalar number() {
    const char* const first = std::to_address(rest_.begin());
    const char* const last = std::to_address(rest_.end());
    Int whole = 0;
    double real = 0;
    const auto as_whole = std::from_chars(first, last, whole);
    const auto as_real = std::from_chars(first, last, real);
    expect(as_real.ec == std::errc());
    rest_ = {as_real.ptr, last};
    return as_whole.ec == std::errc() && as_whole.ptr == as_real.ptr ? Scalar(whole) : Scalar(real);
  }

  // The module of a name, as in `math.floor`, makes no difference.
  Scalar named() {
    std::string_view name = word();
    while (accept(".")) name = word();
    if (name == "True" || name == "False") return name == "True";
    if (name == "inf") return std::numeric_limits<double>::infinity();
    expect(accept("("));
    return apply_size_function(name, arguments());
  }

  std::vector<Scalar> arguments() {
    std::vector<Scalar> values{conditional()};
    while (accept(",")) values.push_back(conditional());
    expect(accept(")"));
    return values;
  }

  std::string_view key_before(std::string_view closing) {
    expect(rest_.find(closing) != std::string_view::npos);
    return take_until(rest_, closing);
  }

  FrameValue frame_value() {
    FrameValue value;
    accept("L");
    while (value.method.empty() && (is_next("[") || is_next("."))) {
      if (accept("['")) {
        value.keys.push_back(key_before("']"));
      } else if (accept("[")) {
        value.keys.push_back(key_before("]"));
      } else {
        accept(".");
        const std::string_view name = word();
        if (accept("()")) {
          value.method = name;
        } else {
          value.keys.push_back(name);
        }
      }
    }
    if (accept("[")) {
      value.dim = number().to_int();
      expect(accept("]"));
    }
    return value;
  }

  std::string_view rest_;
  const Frame* frame_;
  int depth_ = 0;
};

}  // namespace metafx::detail
