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
    // An op that was made by hand lists all its overloads, and keeps the choice open.
    const std::size_t space = call.overload.find(' ');
    const auto found = entries_.find({call.name, std::string_view(call.overload).substr(0, space)});
    if (found == entries_.end() || !declares_arguments(*found->second, call)) return call;
    const detail::OpInfo& info = *found->second;
    AnyOp op(info, space == std::string::npos ? found->first.second : "", attributes_of(info, call));
    operands = operands_of(info, call, operands);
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
  using Key = std::pair<std::string_view, std::string_view>;

  template <class... Ops>
  explicit OpTable(OpSet<Ops...> /*set*/) {
    for (const detail::OpInfo* info : std::initializer_list<const detail::OpInfo*>{&detail::op_info<Ops>...}) {
      for (std::string_view rest = info->overloads; !rest.empty();) {
        const Key key{info->name, detail::take_until(rest, " ")};
        require<Error>(entries_.emplace(key, info).second, "two ops of an op set bind ", key.first, '.', key.second);
      }
    }
  }

  // An argument that the op does not know, as from a newer PyTorch, could change its meaning.
  static bool declares_arguments(const detail::OpInfo& info, const Opaque& call) {
    return std::ranges::all_of(call.arguments, [&](const Argument& argument) {
      const std::string_view name = argument.name;
      return std::holds_alternative<std::monostate>(argument.value) || name == "pin_memory" || name == "non_blocking" ||
             std::ranges::find(info.attribute_names, name) != info.attribute_names.end() ||
             std::ranges::any_of(*info.signature, [&](const auto& spec) { return spec.answers_to(name); });
    });
  }

  static detail::Words attributes_of(const detail::OpInfo& info, const Opaque& call) {
    detail::Words words;
    detail::WordWriter writer(words);
    for (const std::string_view name : info.attribute_names) {
      const Attribute* value = call.find(name);
      value != nullptr ? writer.write_attribute(*value) : writer.write_default();
    }
    return info.normalize(words);
  }

  template <class Operand>
  static std::vector<Operand> operands_of(const detail::OpInfo& info, const Opaque& call,
                                          const std::vector<Operand>& given) {
    std::vector<Operand> operands;
    operands.reserve(std::max(given.size(), info.signature->size()));
    for (const detail::OperandSpec& spec : *info.signature) {
      const auto found =
          std::ranges::find_if(call.arguments, [&](const Argument& a) { return spec.answers_to(a.name); });
      const Attribute* value = found == call.arguments.end() ? nullptr : &found->value;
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
