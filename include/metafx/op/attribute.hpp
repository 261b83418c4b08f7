#pragma once

#include <cstddef>
#include <metafx/meta/meta_tensor.hpp>
#include <metafx/support/overloaded.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <variant>
#include <vector>

namespace metafx {

/// Stands for a tensor argument, or a list of them: the operands `first` to `first + count - 1` of the call.
struct OperandRange {
  std::size_t first = 0;
  std::size_t count = 1;
  /// The argument is a list, even if that has one tensor.
  bool is_list = false;

  friend constexpr bool operator==(const OperandRange&, const OperandRange&) = default;
};

/// The value of any argument of an op. `std::monostate` is None.
using Attribute =
    std::variant<std::monostate, Scalar, std::vector<Scalar>, std::string, DType, MemoryFormat, Device, OperandRange>;

/// An argument under the name that ATen's schema gives it.
struct Argument {
  std::string name;
  Attribute value;

  friend bool operator==(const Argument&, const Argument&) = default;
};

namespace detail {

// `value` as it would be written in a call.
inline std::string to_string(const Attribute& value) {
  return std::visit(Overloaded{
                        [](std::monostate) { return std::string("none"); },
                        [](const std::vector<Scalar>& list) { return '[' + join(list) + ']'; },
                        [](const std::string& text) { return '"' + text + '"'; },
                        [](OperandRange range) { return std::string(range.is_list ? "tensors" : "tensor"); },
                        [](const auto& printable) { return concat(printable); },
                    },
                    value);
}

}  // namespace detail

}  // namespace metafx
