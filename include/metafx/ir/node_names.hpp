#pragma once

// How a node gets a name that is unique and a valid identifier.

#include <algorithm>
#include <metafx/op/any_op.hpp>
#include <metafx/support/name_table.hpp>
#include <metafx/support/text.hpp>
#include <string_view>
#include <vector>

namespace metafx::detail {

constexpr NameId claim_identifier(NameTable& names, std::string_view wanted) {
  const bool starts_well = !wanted.empty() && !is_digit(wanted[0]);
  if (starts_well && std::ranges::all_of(wanted, is_word_character)) return names.claim_unique(wanted);
  std::vector<char> name(wanted.size() + (starts_well ? 0 : 1), '_');
  for (char* next = name.data() + (starts_well ? 0 : 1); const char c : wanted)
    *next++ = is_word_character(c) ? c : '_';
  return names.claim_unique({name.data(), name.size()});
}

// Apart, because it needs a std::string.
inline NameId claim_opaque_name(NameTable& names, const AnyOp& op) {
  return claim_identifier(names, after_last(op.name(), "::"));
}

constexpr NameId claim_name(NameTable& names, std::string_view wanted, const AnyOp& op) {
  if (!wanted.empty()) return claim_identifier(names, wanted);
  if (op.is<Opaque>()) return claim_opaque_name(names, op);
  return claim_identifier(names, op.is_typed() ? after_last(info_of(op).name, "::") : "node");
}

}  // namespace metafx::detail
