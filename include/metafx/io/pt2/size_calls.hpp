#pragma once

// The calls of an exported program that compute or check a size, and so add no node.

#include <algorithm>
#include <functional>
#include <metafx/io/pt2/bounds.hpp>
#include <string_view>
#include <vector>

namespace metafx::detail::pt2 {

inline std::string_view result_kind(const Site& site) {
  const JsonArray outputs = items(member(site.node, "outputs"));
  return outputs.size() == 1 && !site.names.empty() && !site.names[0].empty() ? alternative(*outputs.begin()).kind : "";
}

// `metadata_of` gives that of a tensor.
inline Binding compute_size(const Site& site, std::string_view function,
                            const std::function<MetaTensor(const Binding&)>& metadata_of) {
  const std::vector<Json> arguments = arguments_of(site.node);
  require<Error>(!arguments.empty(), "metafx does not know this Python function");
  if (function == "_assert_scalar") {
    const Binding holds = resolve(arguments.front(), *site.scope);
    require(is_from_data(holds) || size_arithmetic::truth(exact(holds)),
            "the program does not allow these sizes: ", text(alternative(arguments.back()).value));
    return {};
  }
  std::vector<Binding> given;
  for (const Json argument : arguments) append_resolved(given, argument, *site.scope);
  if (alternative(arguments[0]).kind == "as_tensor") {
    const Int dim = given.size() > 1 ? exact(given.back()).to_int() : 0;
    const Scalar answer = query_size(function, metadata_of(given.at(0)), dim);
    const bool is_bound = result_kind(site) == "as_sym_int" && site.records->has_integers() &&
                          is_from_data(site.records->integer(site.names[0]));
    return is_bound ? Binding(FromData{answer}) : answer;
  }
  if (std::ranges::any_of(given, [](const Binding& binding) { return is_from_data(binding); })) {
    return apply_to_bounds(function, given, result_kind(site) == "as_sym_float");
  }
  std::vector<Scalar> values(given.size());
  std::ranges::transform(given, values.begin(), &exact);
  return apply_size_function(function, values);
}

}  // namespace metafx::detail::pt2
