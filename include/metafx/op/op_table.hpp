#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <map>
#include <metafx/op/any_op.hpp>
#include <metafx/op/op_set.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

namespace detail {

// Where an op's attributes and operands are among the arguments of a call.
struct ArgumentMap {
  static constexpr std::size_t absent = SIZE_MAX;

  const OpInfo* info = nullptr;
  std::string_view overload{};
  std::vector<std::size_t> attributes{};
  std::vector<std::size_t> operands{};
  // Unless it is None, an argument that the op does not know, as from a newer PyTorch, could change its meaning.
  std::vector<std::size_t> unknown{};
};

struct SchemaBinding;

}  // namespace detail

/// An op set at run time: it turns calls that come by name, from a file or the dispatcher, into typed ops.
class OpTable {
 public:
  /// The table of `Ops`.
  template <class Ops = DefaultOps>
  static const OpTable& of();

  /// The typed op for `call`, with `operands` put in the op's order; or, if the set has none that takes
  /// these arguments, `call` itself. A default `Operand` is an absent one.
  template <std::constructible_from<Scalar> Operand>
  [[nodiscard]] AnyOp bind(const Opaque& call, std::vector<Operand>& operands) const {
    const auto name_at = [&](std::size_t position) -> std::string_view { return call.arguments[position].name; };
    const auto value_at = [&](std::size_t position) -> const Attribute& { return call.arguments[position].value; };
    const detail::ArgumentMap map = map_arguments(call.name, call.overload, call.arguments.size(), name_at);
    if (map.info == nullptr) return call;
    for (const std::size_t position : map.unknown) {
      if (!std::holds_alternative<std::monostate>(value_at(position))) return call;
    }
    AnyOp op = make_op(map, value_at);
    operands = operands_of(map, call, operands);
    return op;
  }

  /// The name and overload of everything that the table binds, in order.
  [[nodiscard]] std::vector<std::pair<std::string_view, std::string_view>> overloads() const {
    std::vector<Key> keys;
    keys.reserve(entries_.size());
    for (const auto& entry : entries_) keys.push_back(entry.first);
    return keys;
  }

 private:
  friend struct detail::SchemaBinding;
  using Key = std::pair<std::string_view, std::string_view>;

  // The first half of `bind`, which is the same for all calls of one schema. It has no op if the set has none.
  template <class NameAt>
  [[nodiscard]] detail::ArgumentMap map_arguments(std::string_view name, std::string_view overload, std::size_t count,
                                                  const NameAt& name_at) const {
    // An op that was made by hand lists all its overloads, and keeps the choice open.
    const std::size_t space = overload.find(' ');
    const auto found = entries_.find({name, overload.substr(0, space)});
    if (found == entries_.end()) return {};
    const detail::OpInfo& info = *found->second;
    constexpr std::size_t absent = detail::ArgumentMap::absent;
    detail::ArgumentMap map{&info, space == std::string_view::npos ? found->first.second : "",
                            std::vector(info.attribute_names.size(), absent),
                            std::vector(info.signature->size(), absent)};
    for (std::size_t position = count; position-- > 0;) {
      const std::string_view given = name_at(position);
      bool is_known = given == "pin_memory" || given == "non_blocking";
      const auto claim = [&](std::size_t& place) {
        place = position;
        is_known = true;
      };
      for (std::size_t i = 0; i < map.attributes.size(); ++i) {
        if (info.attribute_names[i] == given) claim(map.attributes[i]);
      }
      for (std::size_t i = 0; i < map.operands.size(); ++i) {
        if (info.signature->begin()[i].answers_to(given)) claim(map.operands[i]);
      }
      if (!is_known) map.unknown.push_back(position);
    }
    return map;
  }

  // The second half, without the operands.
  template <class ValueAt>
  static AnyOp make_op(const detail::ArgumentMap& map, const ValueAt& value_at) {
    if (map.attributes.empty()) return {*map.info, map.overload, {}};
    detail::Words words;
    words.reserve(8 * map.attributes.size());
    detail::WordWriter writer(words);
    for (const std::size_t position : map.attributes) {
      position != detail::ArgumentMap::absent ? writer.write_attribute(value_at(position)) : writer.write_default();
    }
    return {*map.info, map.overload, map.info->normalize(words)};
  }

  template <class... Ops>
  explicit OpTable(OpSet<Ops...> /*set*/) {
    for (const detail::OpInfo* info : std::initializer_list<const detail::OpInfo*>{&detail::op_info<Ops>...}) {
      for (std::string_view rest = info->overloads; !rest.empty();) {
        const Key key{info->name, detail::take_until(rest, " ")};
        require<Error>(entries_.emplace(key, info).second, "two ops of an op set bind ", key.first, '.', key.second);
      }
    }
  }

  template <class Operand>
  static std::vector<Operand> operands_of(const detail::ArgumentMap& map, const Opaque& call,
                                          const std::vector<Operand>& given) {
    std::vector<Operand> operands;
    operands.reserve(std::max(given.size(), map.operands.size()));
    for (std::size_t which = 0; which < map.operands.size(); ++which) {
      const detail::OperandSpec& spec = map.info->signature->begin()[which];
      const Attribute* value =
          map.operands[which] == detail::ArgumentMap::absent ? nullptr : &call.arguments[map.operands[which]].value;
      const auto* range = std::get_if<OperandRange>(value);
      const auto* number = std::get_if<Scalar>(value);
      const auto* numbers = std::get_if<std::vector<Scalar>>(value);
      if (range != nullptr && range->is_list == spec.is_list) {
        for (std::size_t i = 0; i < range->count; ++i) operands.push_back(given.at(range->first + i));
      } else if (number != nullptr && !spec.is_list) {
        operands.emplace_back(*number);
      } else {
        const bool absent = value == nullptr || std::holds_alternative<std::monostate>(*value);
        require(absent || (spec.is_list && numbers != nullptr && numbers->empty()), "argument '", spec.name(),
                "' must be ", spec.is_list ? "a list of tensors" : "a tensor");
        if (!spec.is_list) operands.emplace_back();
      }
    }
    return operands;
  }

  std::map<Key, const detail::OpInfo*> entries_;
};

template <class Ops>
const OpTable& OpTable::of() {
  static const OpTable table{typename Ops::Set()};
  return table;
}

}  // namespace metafx
