#pragma once

// What a program's autocast blocks mean on the device that is modelled.

#include <algorithm>
#include <metafx/io/pt2/scope.hpp>
#include <metafx/ir/annotations.hpp>
#include <string>

namespace metafx::detail::pt2 {

inline constexpr std::string_view autocast_target = "torch.ops.higher_order.wrap_with_autocast";

// Whether `holds` for a node of `graph`, or of a graph inside it.
inline bool any_node(Json graph, const auto& holds) {
  for (const Json node : nodes_of(graph)) {
    if (holds(node)) return true;
    for (const Json argument : arguments_of(node)) {
      const auto [kind, value] = alternative(argument);
      if (kind == "as_graph" && any_node(member(value, "graph"), holds)) return true;
    }
  }
  return false;
}

struct AutocastBlock {
  explicit AutocastBlock(Json node) {
    const std::vector<Json> arguments = arguments_of(node);
    if (arguments.size() < 5) fail_at(node, "an autocast block lacks arguments");
    device = text(alternative(arguments[0]).value);
    const Json lower = alternative(arguments[1]).value;
    const DType usual = device == "cuda" ? DType::Float16 : DType::BFloat16;
    precision = lower.is_int64() ? dtype(lower) : usual;
    is_enabled = boolean(alternative(arguments[2]).value);
    body = member(alternative(arguments[4]).value, "graph");
  }

  // As code does that turns autocast off for the sake of its precision.
  [[nodiscard]] bool casts_to_float32() const {
    return any_node(body, [](Json node) {
      const auto is_float32 = [](Json argument) {
        const auto [kind, value] = alternative(argument);
        return kind == "as_scalar_type" && dtype(value) == DType::Float32;
      };
      return text(member(node, "target")).starts_with("torch.ops.aten.to.") &&
             std::ranges::any_of(arguments_of(node), is_float32);
    });
  }

  std::string_view device;
  DType precision = DType::Undefined;
  bool is_enabled = false;
  Json body;
};

class AutocastBlocks {
 public:
  AutocastBlocks() = default;
  // `device` is the type on which the program was exported.
  AutocastBlocks(Json graph, std::string_view device) : graph_(graph), device_(device) {}

  // The mode inside `block`, which is in `outer`.
  Mode mode_in(const AutocastBlock& block, Mode outer, Annotations& annotations) {
    if (block.device == "cuda" && device_ != "cuda") {
      if (const auto precision = on_gpu(block, outer, annotations)) outer.cuda_autocast = precision;
      return outer;
    }
    if (device_ != "meta" && block.device != device_) return outer;
    const bool casts = block.is_enabled && block.precision != DType::Float32;
    return {.grad_enabled = outer.grad_enabled,
            .autocast = casts ? std::optional(block.precision) : std::nullopt,
            .autocast_disabled = !casts};
  }

 private:
  // Without a GPU, PyTorch records every block for one as disabled. One that names a precision of its own was not meant
  // to be. Float32 stands for off, and nothing for a block that is taken to change nothing.
  std::optional<DType> on_gpu(const AutocastBlock& block, Mode outer, Annotations& annotations) {
    if (block.is_enabled) return block.precision;
    if (had_gpu() || block.precision == DType::Float32 || block.precision == outer.cuda_autocast) return DType::Float32;
    if (block.precision != DType::Float16) return block.precision;
    if (block.casts_to_float32()) return DType::Float32;
    add_once(annotations.assumptions,
             "A block of autocast(\"cuda\") in float16 was exported without a GPU, so the file does not tell whether "
             "it is enabled. It follows the step's own autocast.");
    return std::nullopt;
  }

  bool had_gpu() {
    const auto is_enabled_for_gpu = [](Json node) {
      if (text(member(node, "target")) != autocast_target) return false;
      const AutocastBlock block(node);
      return block.device == "cuda" && block.is_enabled;
    };
    if (!had_gpu_) had_gpu_ = any_node(graph_, is_enabled_for_gpu);
    return *had_gpu_;
  }

  Json graph_;
  std::string_view device_;
  std::optional<bool> had_gpu_;
};

}  // namespace metafx::detail::pt2
