#pragma once

// `vmap` and `jvp` are exported as the plain calls of their function, between markers. Only LibTorch knows the calls
// that really run, so the markers stay in the graph until it has replaced them.

#include <algorithm>
#include <metafx/ir/any_graph.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail::pt2 {

inline constexpr std::string_view transform_library = "functorch::";

// The name of the marker for a target of the file, if it is one.
inline std::optional<std::string> transform_marker(std::string_view target) {
  if (target == "torch.ops.aten._make_dual.default" || target == "torch.ops.aten._unpack_dual.default")
    return concat(transform_library, after_last(before_last(target, "."), "."));
  if (!target.starts_with("torch._functorch.predispatch.")) return std::nullopt;
  return concat(transform_library, after_last(target, "."));
}

// Such as "_add_batch_dim". It is empty for any other node.
inline std::string marker_of(const AnyOp& op) {
  const std::string name = op.is<Opaque>() ? op.name() : "";
  return name.starts_with(transform_library) ? name.substr(transform_library.size()) : "";
}

inline bool has_transforms(const AnyGraph& graph) {
  return std::ranges::any_of(graph.all_nodes(), [](AnyNode node) { return !marker_of(node.op()).empty(); });
}

// A marker's arguments are positional.
inline Int integer_at(const Opaque& marker, std::size_t position) {
  const auto* number =
      position < marker.arguments.size() ? std::get_if<Scalar>(&marker.arguments[position].value) : nullptr;
  require<Error>(number != nullptr, "argument ", position, " must be an integer");
  return number->to_int();
}

// The results as the transformed function sees them, and so without the dimensions that vmap runs over.
inline std::vector<MetaTensor> logical_results(const Opaque& marker, MetaTensors operands) {
  if (operands.empty()) return {};
  const MetaTensor& tensor = operands.front();
  if (marker.name.ends_with("_add_batch_dim")) {
    Dims sizes = tensor.sizes;
    sizes.erase(wrap_dim(integer_at(marker, 1), tensor.dim()));
    return {tensor.new_empty(sizes).with_grad(tensor.requires_grad)};
  }
  if (marker.name.ends_with("_remove_batch_dim")) {
    Dims sizes = tensor.sizes;
    sizes.insert(wrap_dim(integer_at(marker, 3), tensor.dim() + 1), integer_at(marker, 2));
    return {tensor.new_empty(sizes).with_grad(tensor.requires_grad)};
  }
  return std::vector(marker.name.ends_with("_unpack_dual") ? 2 : 1, tensor);
}

}  // namespace metafx::detail::pt2
