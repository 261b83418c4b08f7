#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/meta/dtype.hpp>
#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <string_view>

namespace metafx {

/// The order in which the ranks of a pipeline take their micro-batches.
enum class PipelineSchedule : std::uint8_t {
  OneForwardOneBackward,
  GPipe,        ///< Every forward, and then every backward.
  Interleaved,  ///< Each rank has several stages, as in Megatron-LM.
};

/// `"1f1b"`, `"gpipe"` or `"interleaved"`.
constexpr std::string_view name_of(PipelineSchedule schedule) {
  constexpr std::array names{"1f1b", "gpipe", "interleaved"};
  return names[static_cast<std::size_t>(schedule)];
}

/// How a step is divided among ranks. The model's inputs are one micro-batch of one rank.
struct Layout {
  /// Ranks with a batch and a whole model each, as under DDP. With `fsdp`, that makes HSDP.
  Int dp = 1;
  /// Ranks with a batch each, which share out the model's state as `fully_shard` does.
  Int fsdp = 1;
  /// Ranks that divide the weights and the work of each layer.
  Int tp = 1;
  /// Ranks that divide the layers.
  Int pp = 1;
  /// The ranks of `tp` also divide the sequence, wherever they would repeat each other's work.
  bool sequence_parallel = false;
  /// The passes of a rank for one update.
  Int micro_batches = 1;
  /// The order in which a pipeline takes them.
  PipelineSchedule schedule = PipelineSchedule::OneForwardOneBackward;
  /// The stages of each rank, under the interleaved schedule.
  Int stages_per_rank = 2;
  /// With `fsdp`: the dtype in which parameters are gathered and used. Their shards are then float32.
  std::optional<DType> param_dtype{};
  /// With `fsdp`: that in which gradients are added up. By default it is that of the shards.
  std::optional<DType> reduce_dtype{};
  /// Each of the model's repeated blocks runs again in backward.
  bool checkpoint_blocks = false;
  /// On a GPU: what forward saves waits in host memory, and is copied on a stream of its own.
  bool offload_activations = false;
  /// On a GPU: the optimizer's state stays in host memory, and each parameter's comes over for its update.
  bool offload_optimizer = false;

  /// Whether anything waits in host memory.
  [[nodiscard]] constexpr bool offloads() const { return offload_activations || offload_optimizer; }
  /// The ranks that have a batch of their own.
  [[nodiscard]] constexpr Int data_ranks() const { return dp * fsdp; }
  /// All ranks.
  [[nodiscard]] constexpr Int ranks() const { return data_ranks() * tp * pp; }
  /// The stages of the pipeline, on all ranks together.
  [[nodiscard]] constexpr Int stages() const {
    return schedule == PipelineSchedule::Interleaved ? pp * stages_per_rank : pp;
  }

  friend constexpr bool operator==(const Layout&, const Layout&) = default;
};

/// ZeRO's division of a model's state among data-parallel ranks.
struct Sharding {
  /// 1 divides the optimizer's state, 2 also the gradients, and 3 also the parameters. With 0 it is 3 for the ranks of
  /// `Layout::fsdp`, or 1 in a pipeline.
  int stage = 0;
  /// Another way to give `Layout::fsdp`.
  Int ranks = 1;

  friend constexpr bool operator==(const Sharding&, const Sharding&) = default;
};

namespace detail {

inline void check_layout(const Layout& layout) {
  constexpr Int most = Int{1} << 24U;
  Int ranks = 1;
  for (const Int degree : {layout.dp, layout.fsdp, layout.tp, layout.pp}) {
    require<Error>(degree >= 1 && degree <= most / ranks, "a layout has from 1 to ", most, " ranks");
    ranks *= degree;
  }
  require<Error>(layout.micro_batches >= 1 && layout.micro_batches <= most, "a step cannot have ", layout.micro_batches,
                 " micro-batches");
  require<Error>(!layout.sequence_parallel || layout.tp > 1, "sequence parallelism needs tp");
  require<Error>(layout.schedule == Layout{}.schedule || layout.pp > 1, "the schedule ", name_of(layout.schedule),
                 " needs pp");
  const bool interleaves = layout.schedule == PipelineSchedule::Interleaved;
  require<Error>(!interleaves || (layout.stages_per_rank >= 2 && layout.stages_per_rank <= most),
                 "the interleaved schedule needs at least two stages on each rank");
  require<Error>(!interleaves || layout.micro_batches % layout.pp == 0, "the interleaved schedule needs a multiple of ",
                 layout.pp, " micro-batches, not ", layout.micro_batches);
  for (const std::optional<DType> dtype : {layout.param_dtype, layout.reduce_dtype}) {
    require<Error>(!dtype || layout.fsdp > 1, "the dtypes for gathering and reducing need fsdp");
    require<Error>(!dtype || is_floating_point(*dtype), "parameters and gradients cannot be sent as integers");
  }
}

}  // namespace detail
}  // namespace metafx
