#pragma once

#include <cstdint>
#include <metafx/step/step_options.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx {

/// How a model's weights are stored. With 8 or 4 bits its linear layers are frozen, and the rest has 16 bits.
enum class Weights : std::uint8_t { BFloat16, Int8, Int4 };

/// Adapters as PEFT makes them. Everything else is frozen.
struct Lora {
  Int rank = 16;
  /// The modules whose linear layers get adapters. By default, every linear layer but the last projection does.
  std::vector<std::string> modules{};

  friend bool operator==(const Lora&, const Lora&) = default;
};

/// Changes to try on a model's graph. A module is named by its class, or by the end of its path. There `*` is any one
/// part, and `0..15` a range of numbers.
struct WhatIf {
  /// The modules that run again in backward.
  std::vector<std::string> checkpoint{};
  /// The modules whose parameters get no gradient.
  std::vector<std::string> freeze{};
  /// Adapters for linear layers, which freeze all else.
  std::optional<Lora> lora{};
  /// How the weights are stored. Without it they stay as they are.
  std::optional<Weights> weights{};
  /// The last projection and cross-entropy take the rows in so many chunks, each of which runs again in backward.
  std::optional<Int> loss_chunks{};
  /// Attention is causal in the place of a square mask.
  bool causal = false;
  /// The graph is one step of decoding, whose attention reads a cache for so many tokens of each row.
  std::optional<Int> kv_cache{};

  /// `options` for the changed graph, which may have a loss of its own or be for inference.
  [[nodiscard]] StepOptions applied_to(StepOptions options) const {
    if (loss_chunks) options.loss = Loss::Sum;
    if (kv_cache) options.inference = true;
    return options;
  }

  friend bool operator==(const WhatIf&, const WhatIf&) = default;
};

}  // namespace metafx
