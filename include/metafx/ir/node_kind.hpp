#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/meta/device.hpp>
#include <metafx/meta/dtype.hpp>
#include <optional>
#include <string_view>
#include <variant>

namespace metafx {

/// What a tensor that enters a graph is to the model.
enum class Role : std::uint8_t {
  Input,
  Parameter,
  Buffer,
  Constant,
  Gradient,        ///< In a joint graph: one that earlier batches have left, or that backward is given.
  OptimizerState,  ///< In a joint graph.
  Cache,           ///< In a joint graph: what one pass of inference leaves to the next, such as keys and values.
};

/// The role in lower case, such as `"parameter"`.
constexpr std::string_view name_of(Role role) {
  constexpr std::array names{"input", "parameter", "buffer", "constant", "gradient", "optimizer_state", "cache"};
  return names[static_cast<std::size_t>(role)];
}

/// An argument of the graph.
struct Placeholder {
  std::string_view target;
  Role role = Role::Input;
};

/// A parameter, buffer or constant of the model, by its path.
struct GetAttr {
  std::string_view target;
  Role role = Role::Parameter;
};

/// A call of an op as a function.
struct CallFunction {};

/// A call of an op as a method of its first operand.
struct CallMethod {};

/// A call of the layer at `target`. The node's op is what the layer computes.
struct CallModule {
  std::string_view target;
};

/// The last node: its operands are the graph's results.
struct Output {};

/// The six kinds of node of torch.fx.
using NodeKind = std::variant<Placeholder, GetAttr, CallFunction, CallMethod, CallModule, Output>;

namespace detail {

// The kind as torch.fx spells it, such as `"call_function"`.
constexpr std::string_view opcode_of(const NodeKind& kind) {
  constexpr std::array names{"placeholder", "get_attr", "call_function", "call_method", "call_module", "output"};
  return names[kind.index()];
}

}  // namespace detail

/// The part of a training step that a node belongs to.
enum class Phase : std::uint8_t {
  Forward,
  Loss,
  Backward,
  Recompute,  ///< A kernel of forward that runs again during backward.
  Optimizer,
};

/// The phase in lower case, such as `"backward"`.
constexpr std::string_view name_of(Phase phase) {
  constexpr std::array names{"forward", "loss", "backward", "recompute", "optimizer"};
  return names[static_cast<std::size_t>(phase)];
}

/// The thread's settings under which a node runs.
struct Mode {
  /// False inside a `no_grad` block.
  bool grad_enabled = true;
  /// The lower precision, inside an autocast block.
  std::optional<DType> autocast{};
  /// True inside a block that turns autocast off, which holds under the caller's autocast too.
  bool autocast_disabled = false;

  /// Inside a block that sets autocast only for a GPU: its precision there, where float32 turns it off.
  std::optional<DType> cuda_autocast{};

  /// The settings that hold on one kind of device.
  [[nodiscard]] constexpr Mode on(Device device) const {
    if (!cuda_autocast || device != Device::CUDA) return {grad_enabled, autocast, autocast_disabled};
    if (cuda_autocast == DType::Float32) return {.grad_enabled = grad_enabled, .autocast_disabled = true};
    return {.grad_enabled = grad_enabled, .autocast = cuda_autocast};
  }

  friend constexpr bool operator==(const Mode&, const Mode&) = default;
};

}  // namespace metafx
