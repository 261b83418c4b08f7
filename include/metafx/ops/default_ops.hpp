#pragma once

#include <metafx/op/op_table.hpp>
#include <metafx/ops/activation.hpp>
#include <metafx/ops/attention.hpp>
#include <metafx/ops/batch_norm.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/ops/collectives.hpp>
#include <metafx/ops/convolution.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/cuda.hpp>
#include <metafx/ops/cudnn_rnn.hpp>
#include <metafx/ops/embedding_bag.hpp>
#include <metafx/ops/factory.hpp>
#include <metafx/ops/fft.hpp>
#include <metafx/ops/fused_layers.hpp>
#include <metafx/ops/fused_update.hpp>
#include <metafx/ops/gather.hpp>
#include <metafx/ops/indexing.hpp>
#include <metafx/ops/linalg.hpp>
#include <metafx/ops/loss.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/normalization.hpp>
#include <metafx/ops/out.hpp>
#include <metafx/ops/padding.hpp>
#include <metafx/ops/patches.hpp>
#include <metafx/ops/pooling.hpp>
#include <metafx/ops/products.hpp>
#include <metafx/ops/random.hpp>
#include <metafx/ops/rearrange.hpp>
#include <metafx/ops/reduction.hpp>
#include <metafx/ops/reshape.hpp>
#include <metafx/ops/scatter.hpp>
#include <metafx/ops/selection.hpp>
#include <metafx/ops/slice.hpp>
#include <metafx/ops/slow_convolution.hpp>
#include <metafx/ops/softmax.hpp>
#include <metafx/ops/special.hpp>
#include <metafx/ops/statistics.hpp>
#include <metafx/ops/torchvision.hpp>
#include <metafx/ops/transformers.hpp>
#include <metafx/ops/unary.hpp>
#include <metafx/ops/unpooling.hpp>
#include <metafx/ops/upsample.hpp>
#include <metafx/ops/view.hpp>
#include <metafx/ops/widening_products.hpp>
#include <metafx/ops/zero_tensor.hpp>

namespace metafx {

namespace detail {

template <class... More>
struct DefaultOpsWith;

}  // namespace detail

/// Every op that metafx has rules for.
struct DefaultOps
    : detail::Joined<
          detail::ActivationOps, detail::AttentionOps, detail::BatchNormOps, detail::BinaryOps, detail::CollectiveOps,
          detail::ConvolutionOps, detail::CopyOps, detail::CudaOps, detail::CudnnRnnOps, detail::EmbeddingBagOps,
          detail::FactoryOps, detail::FftOps, detail::FusedLayerOps, detail::GatherOps, detail::IndexingOps,
          detail::LinalgOps, detail::LossOps, detail::MatmulOps, detail::NormalizationOps, detail::OutOps,
          detail::PaddingOps, detail::PatchOps, detail::PoolingOps, detail::ProductOps, detail::RandomOps,
          detail::RearrangeOps, detail::ReductionOps, detail::ReshapeOps, detail::ScatterOps, detail::SelectionOps,
          detail::SliceOps, detail::SlowConvolutionOps, detail::SoftmaxOps, detail::SpecialOps, detail::StatisticsOps,
          detail::TorchvisionOps, detail::TransformersOps, detail::UnaryOps, detail::UnpoolingOps, detail::UpsampleOps,
          detail::ViewOps, detail::WideningProductOps, OpSet<ops::FusedUpdate, ops::ZeroTensor>> {
  /// These and ops of your own.
  template <Op... More>
  using With = detail::DefaultOpsWith<More...>;
};

// It tells the added ops from the rest, so that their table can build on the default one.
template <class... More>
struct detail::DefaultOpsWith : DefaultOps::Set::With<More...> {
  using Added = OpSet<More...>;

  template <Op... Further>
  using With = DefaultOpsWith<More..., Further...>;
};

}  // namespace metafx
