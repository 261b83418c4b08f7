#pragma once

#include <algorithm>
#include <metafx/ir/any_graph.hpp>
#include <optional>
#include <string_view>
#include <variant>

namespace metafx::detail {

// Only these can tell training from evaluation, and spelling a call takes time.
inline bool could_have_mode(const AnyOp& op) {
  if (!op.is_typed()) return op.is<Opaque>();
  const auto tells_mode = [](const AttributeSpec& spec) {
    return spec.name.starts_with("train") || spec.name == "dropout_p";
  };
  return info_of(op).name.ends_with("no_training") || std::ranges::any_of(info_of(op).attributes, tells_mode);
}

// Whether some call would differ in the other mode, and if so whether one trains.
inline std::optional<bool> mode_of_calls(const AnyGraph& graph) {
  std::optional<bool> trains;
  for (const AnyNode node : graph.all_nodes()) {
    if (!could_have_mode(node.op())) continue;
    const Opaque call = node.op().spelled(node.op_operands().size());
    const auto number = [&](std::string_view name) {
      const auto found = number_argument(call, name);
      return found ? std::optional(found->to_double()) : std::nullopt;
    };
    const auto flag = number("train") ? number("train") : number("training");
    const bool has_mode = flag && number("p") != 0 && number("dropout") != 0;
    if (number("dropout_p") > 0 || (has_mode && *flag != 0)) return true;
    if (has_mode || call.name.ends_with("no_training")) trains = false;
  }
  return trains;
}

}  // namespace metafx::detail
