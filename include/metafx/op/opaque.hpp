#pragma once

#include <algorithm>
#include <metafx/op/attribute.hpp>
#include <metafx/op/packing.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace metafx {

/// A call as ATen spells it, with no rules. An op outside the graph's set stays in this form.
struct Opaque {
  /// With its namespace, unless that is `aten`.
  std::string name;
  std::string overload = "default";
  /// Each tensor among them is an `OperandRange`.
  std::vector<Argument> arguments{};

  /// The argument called `argument_name`, or null.
  [[nodiscard]] const Attribute* find(std::string_view argument_name) const {
    const auto found = std::ranges::find(arguments, argument_name, &Argument::name);
    return found == arguments.end() ? nullptr : &found->value;
  }

  friend bool operator==(const Opaque&, const Opaque&) = default;
};

namespace detail {

inline std::optional<Scalar> number_argument(const Opaque& call, std::string_view name) {
  const auto* found = std::get_if<Scalar>(call.find(name));
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

inline Words pack_opaque(const Opaque& call) {
  Words words;
  WordWriter writer(words);
  writer.write(call.name);
  writer.write(call.overload);
  for (const Argument& argument : call.arguments) {
    writer.write(argument.name);
    writer.write_attribute(argument.value);
  }
  return words;
}

inline Opaque unpack_opaque(WordSpan words) {
  WordReader reader(words);
  Opaque call{.name = reader.read_text(), .overload = reader.read_text()};
  while (!reader.done()) call.arguments.push_back({.name = reader.read_text(), .value = reader.read_attribute()});
  return call;
}

}  // namespace detail
}  // namespace metafx
