#pragma once

#include <cstddef>
#include <map>
#include <metafx/op/binding.hpp>
#include <metafx/op/op_set.hpp>
#include <span>
#include <string_view>
#include <utility>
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
    const auto name_at = [&](std::size_t position) -> std::string_view { return call.arguments[position].name; };
    std::vector<Operand> ordered;
    std::optional<AnyOp> op =
        detail::bind_arguments(map_arguments(call.name, call.overload, call.arguments.size(), name_at),
                               detail::OpaqueArguments<Operand>{&call, &operands}, ordered);
    if (!op) return call;
    operands = std::move(ordered);
    return std::move(*op);
  }

  /// The part of `bind` that is the same for all calls of one schema, whose `count` arguments `name_at` names.
  template <class NameAt>
  [[nodiscard]] detail::ArgumentMap map_arguments(std::string_view name, std::string_view overload, std::size_t count,
                                                  const NameAt& name_at) const {
    // An op that was made by hand lists all its overloads, and keeps the choice open.
    const std::size_t space = overload.find(' ');
    const auto found = entries_.find({name, overload.substr(0, space)});
    if (found == entries_.end()) return {};
    detail::ArgumentMap map = detail::map_arguments(
        *found->second, space == std::string_view::npos ? found->first.second : "", count, name_at);
    detail::check_names(map, count, name_at);
    return map;
  }

  /// Whether the set has the type of `op`. Every set has `Opaque`.
  [[nodiscard]] bool contains(const AnyOp& op) const {
    if (!op.is_typed()) return true;
    const detail::OpInfo& info = detail::info_of(op);
    const auto found = entries_.find({info.name, info.overloads.substr(0, info.overloads.find(' '))});
    return found != entries_.end() && found->second->id == info.id;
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

  OpTable() = default;

  template <class... Ops>
  OpTable(OpTable base, OpSet<Ops...> /*added*/) : OpTable(std::move(base)) {
    for (const detail::OpInfo* info : std::initializer_list<const detail::OpInfo*>{&detail::op_info<Ops>...})
      add(*info);
  }

  void add(const detail::OpInfo& info) {
    for (std::string_view rest = info.overloads; !rest.empty();) {
      const Key key{info.name, detail::take_until(rest, " ")};
      require<Error>(entries_.emplace(key, &info).second, "two ops of an op set bind ", key.first, '.', key.second);
    }
  }

  std::map<Key, const detail::OpInfo*> entries_;
};

template <class Ops>
const OpTable& OpTable::of() {
  if constexpr (requires { typename Ops::Added; }) {
    // Only the added rules are compiled here, if the default ones are in the library.
    static const OpTable table(of<DefaultOps>(), typename Ops::Added());
    return table;
  } else {
    static const OpTable table({}, typename Ops::Set());
    return table;
  }
}

#ifdef METAFX_COMPILED
extern template const OpTable& OpTable::of<DefaultOps>();
#endif

}  // namespace metafx
