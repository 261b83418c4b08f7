#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/device/allocator_settings.hpp>
#include <metafx/device/cluster.hpp>
#include <metafx/device/device_names.hpp>
#include <metafx/sharding/layout.hpp>
#include <optional>
#include <string_view>

namespace metafx {

/// How a step updates the parameters.
enum class Optimizer : std::uint8_t {
  None,
  Sgd,
  Momentum,  ///< SGD with momentum.
  Adam,
  AdamW,
  AdamW8bit,  ///< That of bitsandbytes, whose state has a byte for each element.
};

/// The optimizer in lower case, such as `"adamw"`.
constexpr std::string_view name_of(Optimizer optimizer) {
  constexpr std::array names{"none", "sgd", "momentum", "adam", "adamw", "adamw-8bit"};
  return names[static_cast<std::size_t>(optimizer)];
}

/// What a step makes of the outputs that need a gradient.
enum class Loss : std::uint8_t {
  Sum,           ///< The sum of them all.
  CrossEntropy,  ///< That of the first, against class indices.
  Unstated,      ///< The sum. If the first could be logits, a verdict and a plan for a GPU hold for cross-entropy too.
  Own,           ///< An eager program computes it itself.
};

/// `"sum"`, `"cross-entropy"` or `"own"`.
constexpr std::string_view name_of(Loss loss) {
  constexpr std::array names{"sum", "cross-entropy", "sum", "own"};
  return names[static_cast<std::size_t>(loss)];
}

/// What one step does, and where. By default it is forward, the sum of the outputs and backward, on the CPU.
struct StepOptions {
  /// Run only forward, without gradients.
  bool inference = false;
  /// The device model, such as `H100{}`. By default it is `Cpu`.
  AnyDevice device{};
  /// The lower precision in which forward and the loss run: bfloat16 or float16.
  std::optional<DType> autocast{};
  /// What backward starts from.
  Loss loss = Loss::Unstated;
  /// The training loop holds the model's outputs until backward has ended.
  bool keep_outputs = false;
  /// The batches whose gradients are added up for one update. With more than one, the step is the last of them.
  Int accumulation = 1;
  /// The optimizer that ends the step. It has taken a step before, so its state is there from the start.
  Optimizer optimizer = Optimizer::None;
  /// The optimizer runs each op on all tensors before the next, as Python's do on a GPU.
  bool foreach = false;
  /// The optimizer keeps a float32 copy of each 16-bit parameter, and its state for that in float32.
  bool master_weights = false;
  /// What data-parallel ranks divide.
  Sharding zero{};
  /// The optimizer is one kernel with no temporaries, as with Python's `fused=True`.
  bool fused = false;
  /// If all dropout and batch norm of the model are in evaluation mode, it is meant to train like that.
  bool eval_mode = false;
  /// A GPU may run float32 matrix products in TF32, as with `torch.set_float32_matmul_precision("high")`.
  bool tf32 = false;
  /// The settings of a GPU's caching allocator.
  AllocatorSettings allocator{};
  /// How the step is divided among ranks. By default there is one.
  Layout parallel{};
  /// What the ranks run on: by default, the `usual_cluster` of the device.
  std::optional<Cluster> cluster{};

  friend bool operator==(const StepOptions&, const StepOptions&) = default;
};

namespace detail {

// For each parameter, and of its size.
constexpr Int state_tensors_of(Optimizer optimizer) {
  if (optimizer >= Optimizer::Adam) return 2;
  return optimizer == Optimizer::Momentum ? 1 : 0;
}

// With the ranks of ZeRO.
inline Layout layout_of(const StepOptions& options) {
  Layout layout = options.parallel;
  if (options.zero.stage > 0 && options.zero.ranks > 1) layout.fsdp = options.zero.ranks;
  return layout;
}

// The stage of ZeRO that the ranks of `fsdp` follow. A pipeline would otherwise gather for every micro-batch.
constexpr int zero_stage_of(const Layout& layout, int chosen) {
  if (chosen > 0) return chosen;
  return layout.pp > 1 ? 1 : 3;
}

inline int zero_stage_of(const StepOptions& options) { return zero_stage_of(options.parallel, options.zero.stage); }

// How often forward and backward run for one update.
inline Int passes_of(const StepOptions& options) {
  return checked_mul(options.accumulation, options.parallel.micro_batches);
}

inline StepOptions without_optimizer(StepOptions options) {
  options.optimizer = Optimizer::None;
  options.foreach = options.fused = options.master_weights = options.parallel.offload_optimizer = false;
  return options;
}

inline Cluster cluster_of(const StepOptions& options) {
  return options.cluster ? *options.cluster : usual_cluster(options.device);
}

inline void check_options(const StepOptions& options) {
  check_device(options.device);
  const DType precision = options.autocast.value_or(DType::BFloat16);
  require<Error>(precision == DType::BFloat16 || precision == DType::Float16,
                 "autocast is to bfloat16 or float16, not ", precision);
  require<Error>(options.accumulation >= 1, "gradients cannot be accumulated over ", options.accumulation, " batches");
  const auto [stage, ranks] = options.zero;
  require<Error>(stage >= 0 && stage <= 3 && ranks >= 1, "ZeRO has stages 1 to 3 and at least one rank");
  require<Error>(ranks == 1 || options.parallel.fsdp == 1 || ranks == options.parallel.fsdp, "ZeRO has ", ranks,
                 " ranks and fsdp has ", options.parallel.fsdp, ", and they are the same ones");
  check_layout(layout_of(options));
  if (options.cluster) check_cluster(*options.cluster);
  const bool has_optimizer = options.optimizer != Optimizer::None;
  require<Error>(has_optimizer || !(options.foreach || options.fused || options.master_weights),
                 "foreach, fused and master weights need an optimizer");
  require<Error>(!options.parallel.offloads() || options.device.kind == Device::CUDA,
                 "offload is from a GPU, and the step runs on the CPU");
  require<Error>(!options.parallel.offload_optimizer || state_tensors_of(options.optimizer) > 0,
                 "only momentum and Adam have a state to offload");
  require<Error>(!options.foreach || !options.fused, "an optimizer cannot be both foreach and fused");
  require<Error>(
      !options.inference || (!has_optimizer && options.accumulation == 1 && options.loss != Loss::CrossEntropy),
      "inference has no loss, accumulation or optimizer");
}

}  // namespace detail
}  // namespace metafx
