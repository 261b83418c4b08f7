#pragma once

#include <metafx/ops/gather.hpp>

namespace metafx::ops {

/// The settings that the kernels of `embedding_bag` share. The modes 0 to 2 are sum, mean and max.
struct BagKernel {
  static constexpr Work work = Work::Reduction;
  Int mode = 0;
  Int padding_idx = -1;
  bool scale_grad_by_freq = false;
  bool sparse = false;
  bool include_last_offset = false;
  std::optional<Int> num_weights{};
  static constexpr auto attributes = fields(
      Field{"mode", &BagKernel::mode}, Field{"padding_idx", &BagKernel::padding_idx},
      Field{"scale_grad_by_freq", &BagKernel::scale_grad_by_freq}, Field{"sparse", &BagKernel::sparse},
      Field{"include_last_offset", &BagKernel::include_last_offset}, Field{"num_weights", &BagKernel::num_weights});
};

/// The kernel of `embedding_bag`: the bags, and for backward each index's bag, each bag's size and the rows of its
/// maxima.
template <bool Trains>
struct EmbeddingBag : BagKernel {
  static constexpr auto name = Trains ? "_embedding_bag" : "_embedding_bag_forward_only";
  static constexpr auto operands = "weight indices offsets per_sample_weights?";
  static constexpr Work work = Work::Gather;

  [[nodiscard]] constexpr std::array<MetaTensor, 4> infer(const MetaTensor& weight, const MetaTensor& indices,
                                                          const MetaTensor& offsets, const MetaTensor& scales) const {
    static_cast<void>(Embedding::infer(weight, indices));
    detail::require_rank(offsets, 1, "offsets");
    const auto integers = [&](const Dims& sizes) {
      return offsets.new_empty(sizes, promote_types(indices.dtype, offsets.dtype));
    };
    const Int bags = offsets.size(0) - Int{include_last_offset};
    const MetaTensor output = weight.new_empty({bags, weight.size(1)});
    const bool is_plain_sum = mode == 0 && padding_idx < 0 && weight.dtype != DType::Float64 && weight.stride(1) == 1 &&
                              (!scales.defined() || scales.stride(0) == 1) && weight.device == Device::CPU;
    const MetaTensor bag_of_index =
        is_plain_sum
            ? integers({0})
            : detail::resized_from(integers({detail::checked_add(indices.size(0), 1)}), integers({indices.size(0)}));
    const MetaTensor sizes =
        detail::resized_from(integers(offsets.sizes), integers(Trains || mode != 0 ? Dims{bags} : offsets.sizes));
    const MetaTensor maxima =
        detail::resized_from(integers(sizes.sizes), integers(mode == 2 ? output.sizes : sizes.sizes));
    return {output, bag_of_index, sizes, maxima};
  }
};

/// The gradient of `embedding_bag` for its weight.
struct EmbeddingBagBackward : BagKernel {
  static constexpr auto name = "_embedding_bag_backward";
  static constexpr auto operands = "grad indices offsets offset2bag bag_size maximum_indices per_sample_weights?";

  /// The first operand is the gradient of the bags.
  [[nodiscard]] constexpr MetaTensor infer(MetaTensors all) const {
    require(!sparse, "its result is sparse, so only LibTorch can tell it");
    return all[0].new_empty({num_weights.value_or(0), all[0].size(1)});
  }
};

/// The gradient of `embedding_bag` for the weights of its samples.
struct EmbeddingBagScalesBackward : BagKernel {
  static constexpr auto name = "_embedding_bag_per_sample_weights_backward";
  static constexpr auto operands = "grad weight indices offsets offset2bag";

  /// The first operand is the gradient of the bags, and the third the indices.
  static constexpr MetaTensor infer(MetaTensors all) { return all[0].new_empty({all[2].size(0)}); }
};

}  // namespace metafx::ops

namespace metafx::detail {

using EmbeddingBagOps = OpSet<ops::EmbeddingBag<true>, ops::EmbeddingBag<false>, ops::EmbeddingBagBackward,
                              ops::EmbeddingBagScalesBackward>;

}  // namespace metafx::detail
