#pragma once

// A split by counts that come from data, as a mixture sends rows to its experts. Whatever they are, they add up to the
// whole, so the largest case gives all the rows to one part.

#include <algorithm>
#include <metafx/io/pt2/bounds.hpp>
#include <metafx/io/pt2/cases.hpp>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace metafx::detail::pt2 {

// For each part of a split, a description of what is done to it alone, up to where the parts meet again.
inline std::vector<std::string> treatments_of_parts(const Site& split) {
  std::vector<std::string> treatments(split.names.size());
  std::unordered_map<std::string_view, std::set<std::size_t>> parts_behind;
  for (std::size_t part = 0; part < split.names.size(); ++part) parts_behind[split.names[part]] = {part};
  for (const Json node : nodes_of(split.records->graph())) {
    std::set<std::size_t> parts;
    std::string call(text(member(node, "target")));
    const auto note_tensor = [&](std::string_view name) {
      if (const auto found = parts_behind.find(name); found != parts_behind.end()) {
        parts.insert(found->second.begin(), found->second.end());
      } else if (split.records->has_tensor(name)) {
        call += simdjson::minify(member(split.records->tensor(name), "sizes"));
      }
    };
    for (const Json argument : arguments_of(node)) {
      const auto [kind, value] = alternative(argument);
      if (const auto name = name_in(argument)) {
        note_tensor(*name);
      } else if (kind == "as_tensors") {
        for (const Json item : items(value)) note_tensor(text(member(item, "name")));
      } else if (kind != "as_sym_ints") {
        call += simdjson::minify(value);
      }
    }
    if (parts.size() == 1) treatments[*parts.begin()] += call;
    // Two are enough to tell that the parts have met.
    while (parts.size() > 2) parts.erase(parts.begin());
    for (const std::string_view name : parts.empty() ? std::vector<std::string_view>() : result_names(node))
      parts_behind[name] = parts;
  }
  return treatments;
}

// The first part of each kind, among those whose count depends on data.
inline std::vector<std::size_t> distinct_parts(const Site& split, std::span<const Binding> counts) {
  const std::vector<std::string> treatments = treatments_of_parts(split);
  std::set<std::string_view> seen;
  std::vector<std::size_t> parts;
  for (std::size_t part = 0; part < std::min(counts.size(), treatments.size()); ++part) {
    if (is_from_data(counts[part]) && seen.insert(treatments[part]).second) parts.push_back(part);
  }
  return parts;
}

inline std::size_t favoured_part(const Site& split, std::span<const Binding> counts, Course& course) {
  const std::vector<std::size_t> parts = distinct_parts(split, counts);
  course.note_fork(split.node, parts.size());
  return parts.at(course.choice_at(split.node));
}

// It stays a number from data, so that the program's checks of it are taken to pass.
inline void fix(Json number, Int value, Scope& scope) {
  scope[name_in(number).value_or("")] = FromData{.most = value, .least = value};
}

// Counts within their ranges that add up to `total`, of which `favoured` and then those after it get all that they can.
inline std::vector<Int> counts_favouring(std::size_t favoured, std::span<const Binding> counts, Int total) {
  std::vector<Int> chosen;
  for (const Binding& count : counts) {
    chosen.push_back(is_from_data(count) ? std::get<FromData>(count).least : exact(count).to_int());
    total = checked_sub(total, chosen.back());
  }
  for (std::size_t i = 0; i < counts.size() && total > 0; ++i) {
    const std::size_t part = (favoured + i) % counts.size();
    const auto* open = std::get_if<FromData>(&counts[part]);
    if (open == nullptr) continue;
    const Int added = open->most ? std::min(total, checked_sub(open->most->to_int(), chosen[part])) : total;
    chosen[part] += added;
    total -= added;
  }
  return chosen;
}

// Fixes in the scope the counts by which `split` divides `total` rows. Returns whether any was open.
inline bool fix_counts(const Site& split, Json list, Int total, Course& course) {
  std::vector<Binding> counts;
  append_items(counts, list, *split.scope);
  const auto is_open = [](const Binding& count) {
    const auto* number = std::get_if<FromData>(&count);
    return number != nullptr && number->most != Scalar(number->least);
  };
  if (std::ranges::none_of(counts, is_open) || counts.size() != split.names.size()) return false;

  const std::vector<Int> chosen = counts_favouring(favoured_part(split, counts, course), counts, total);
  for (std::size_t part = 0; const Json count : items(list)) {
    if (is_from_data(counts[part])) fix(count, chosen[part], *split.scope);
    ++part;
  }
  return true;
}

// The same for a split at offsets.
inline bool fix_offsets(const Site& split, Json list, Int total, Course& course) {
  std::vector<Binding> offsets;
  append_items(offsets, list, *split.scope);
  const auto is_open = [](const Binding& offset) {
    const auto* number = std::get_if<FromData>(&offset);
    return number != nullptr && number->least == 0 && number->most != Scalar(0);
  };
  if (!std::ranges::all_of(offsets, is_open) || offsets.size() + 1 != split.names.size()) return false;

  const std::size_t favoured = favoured_part(split, std::vector<Binding>(split.names.size(), FromData{}), course);
  for (std::size_t part = 0; const Json offset : items(list)) {
    const Int most = std::min(total, std::get<FromData>(offsets[part]).most.value_or(total).to_int());
    fix(offset, part++ < favoured ? 0 : most, *split.scope);
  }
  return true;
}

}  // namespace metafx::detail::pt2
