#pragma once

#include <cstddef>
#include <metafx/support/error.hpp>
#include <metafx/support/inline_vector.hpp>
#include <metafx/support/text.hpp>
#include <string_view>

namespace metafx::detail {

// One word of an op's `operands`.
struct OperandSpec {
  std::string_view names;
  bool optional = false;
  bool is_list = false;

  [[nodiscard]] constexpr std::string_view name() const { return names.substr(0, names.find('|')); }

  [[nodiscard]] constexpr bool answers_to(std::string_view candidate) const {
    for (std::string_view rest = names; !rest.empty();) {
      if (take_until(rest, "|") == candidate) return true;
    }
    return false;
  }
};

// An op's `operands`, parsed. A call's operands are flat: the one list takes those that the rest leave.
class Signature {
 public:
  constexpr explicit Signature(std::string_view text) {
    while (!text.empty()) {
      const std::string_view word = take_until(text, " ");
      const OperandSpec spec{.names = word.substr(0, word.find_first_of("?[")),
                             .optional = word.find('?') != std::string_view::npos,
                             .is_list = word.ends_with("[]")};
      require<Error>(!spec.is_list || !has_list_, "an op can have only one list of operands");
      has_list_ = has_list_ || spec.is_list;
      specs_.push_back(spec);
    }
  }

  [[nodiscard]] constexpr const OperandSpec* begin() const { return specs_.begin(); }
  [[nodiscard]] constexpr const OperandSpec* end() const { return specs_.end(); }
  [[nodiscard]] constexpr std::size_t size() const { return to_index(specs_.size()); }
  [[nodiscard]] constexpr bool has_list() const { return has_list_; }

  [[nodiscard]] constexpr bool accepts(std::size_t count) const {
    return has_list_ ? count + 1 >= size() : count == size();
  }

  // How many of a call's `count` operands belong to `spec`.
  [[nodiscard]] constexpr std::size_t share_of(const OperandSpec& spec, std::size_t count) const {
    return spec.is_list ? count + 1 - size() : 1;
  }

 private:
  InlineVector<OperandSpec, 16> specs_;
  bool has_list_ = false;
};

}  // namespace metafx::detail
