#pragma once

// Turns the named arguments of a call into a typed op and its operands.

#include <algorithm>
#include <cstddef>
#include <metafx/op/any_op.hpp>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

namespace metafx::detail {

// Where an op's attributes and operands are among the arguments of a call. It is the same for all calls of one schema.
struct ArgumentMap {
  static constexpr std::size_t absent = SIZE_MAX;

  // Null if the op set has no such op.
  const OpInfo* info = nullptr;
  std::string_view overload{};
  std::vector<std::size_t> attributes{};
  std::vector<std::size_t> operands{};
  // Unless it is None, an argument that the op does not know, as from a newer PyTorch, could change its meaning.
  std::vector<std::size_t> unknown{};
};

template <class NameAt>
ArgumentMap map_arguments(const OpInfo& info, std::string_view overload, std::size_t count, const NameAt& name_at) {
  ArgumentMap map{&info, overload, std::vector(info.attributes.size(), ArgumentMap::absent),
                  std::vector(info.signature->size(), ArgumentMap::absent)};
  for (std::size_t position = count; position-- > 0;) {
    const std::string_view given = name_at(position);
    bool is_known = given == "pin_memory" || given == "non_blocking";
    const auto claim = [&](std::size_t& place) {
      place = position;
      is_known = true;
    };
    for (std::size_t i = 0; i < map.attributes.size(); ++i) {
      if (info.attributes[i].name == given) claim(map.attributes[i]);
    }
    for (std::size_t i = 0; i < map.operands.size(); ++i) {
      if (info.signature->begin()[i].answers_to(given)) claim(map.operands[i]);
    }
    if (!is_known) map.unknown.push_back(position);
  }
  return map;
}

// ATen's operators change from release to release, but the op of another library is written for one schema.
template <class NameAt>
void check_names(const ArgumentMap& map, std::size_t count, const NameAt& name_at) {
  if (map.unknown.empty() || map.info->name.find("::") == std::string_view::npos) return;
  std::vector<std::string_view> names(count);
  for (std::size_t position = 0; position < count; ++position) names[position] = name_at(position);
  for (const OperandSpec* spec = map.info->signature->begin(); const std::size_t position : map.operands) {
    require<Error>(position != ArgumentMap::absent || spec->optional, "the op for ", map.info->name,
                   " has the operand '", spec->name(), "', and the operator has no argument of that name: it has ",
                   join(names));
    ++spec;
  }
}

// Reads the arguments of one call by position. `append_operands` returns false if the argument has another form.
template <class A, class Operand>
concept ArgumentReader = requires(const A& arguments, std::size_t position, bool is_list, std::vector<Operand>& all) {
  { arguments.is_given(position) } -> std::same_as<bool>;
  { arguments.attribute(position) } -> std::convertible_to<Attribute>;
  { arguments.append_operands(position, is_list, all) } -> std::same_as<bool>;
};

// The typed op of a call, with its `operands` in the op's order. Nothing, if the set has none for these arguments.
template <class Operand, ArgumentReader<Operand> Arguments>
std::optional<AnyOp> bind_arguments(const ArgumentMap& map, const Arguments& arguments,
                                    std::vector<Operand>& operands) {
  if (map.info == nullptr) return std::nullopt;
  for (const std::size_t position : map.unknown) {
    if (arguments.is_given(position)) return std::nullopt;
  }

  Words words;
  words.reserve(8 * map.attributes.size());
  WordWriter writer(words);
  for (const std::size_t position : map.attributes) {
    if (position == ArgumentMap::absent) {
      writer.write_default();
    } else {
      writer.write_attribute(arguments.attribute(position));
    }
  }
  if (!words.empty()) words = normalize(*map.info, words);

  operands.reserve(map.operands.size());
  for (const OperandSpec* spec = map.info->signature->begin(); const std::size_t position : map.operands) {
    if (position != ArgumentMap::absent) {
      require(arguments.append_operands(position, spec->is_list, operands), "argument '", spec->name(), "' must be ",
              spec->is_list ? "a list of tensors" : "a tensor");
    } else if (!spec->is_list) {
      operands.emplace_back();
    }
    ++spec;
  }
  return typed_op(*map.info, map.overload, std::move(words));
}

template <class Operand>
struct OpaqueArguments {
  [[nodiscard]] const Attribute& attribute(std::size_t position) const { return call->arguments[position].value; }

  [[nodiscard]] bool is_given(std::size_t position) const {
    return !std::holds_alternative<std::monostate>(attribute(position));
  }

  bool append_operands(std::size_t position, bool is_list, std::vector<Operand>& operands) const {
    const Attribute& value = attribute(position);
    if (const auto* range = std::get_if<OperandRange>(&value)) {
      for (std::size_t i = 0; i < range->count; ++i) operands.push_back(given->at(range->first + i));
      return range->is_list == is_list;
    }
    if (is_list) {
      // A file cannot tell an empty list of tensors from one of numbers.
      const auto* numbers = std::get_if<std::vector<Scalar>>(&value);
      return !is_given(position) || (numbers != nullptr && numbers->empty());
    }
    const auto* number = std::get_if<Scalar>(&value);
    operands.push_back(number != nullptr ? Operand(*number) : Operand());
    return number != nullptr || !is_given(position);
  }

  const Opaque* call;
  const std::vector<Operand>* given;
};

}  // namespace metafx::detail
