#pragma once

#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/convolution.hpp>
#include <metafx/ops/matmul.hpp>
#include <optional>
#include <span>
#include <vector>

namespace metafx {
namespace detail {

// The spatial dimensions of a call whose operands are input, weight and bias: none for linear.
inline std::optional<Int> biased_rank(const AnyGraph& graph, AnyNode node) {
  if (node.is<ops::Linear>()) return 0;
  if (node.is<ops::Conv1d>() || node.is<ops::PaddedConv<1>>() || node.is<ops::ConvTranspose1d>()) return 1;
  if (node.is<ops::Conv2d>() || node.is<ops::PaddedConv<2>>() || node.is<ops::ConvTranspose2d>()) return 2;
  if (node.is<ops::Conv3d>() || node.is<ops::PaddedConv<3>>() || node.is<ops::ConvTranspose3d>()) return 3;
  if (!node.is<ops::Convolution>() && !node.is<ops::TunedConvolution>()) return std::nullopt;
  const auto weight = node.operands()[1].value();
  if (!weight || !graph.node(weight->node).has_metadata()) return std::nullopt;
  return graph.metadata(*weight).dim() - 2;
}

// The sizes under which one number per channel broadcasts over `rank` later dimensions.
inline Dims per_channel(Int rank) { return Dims{-1} + Dims::filled(rank, 1); }

struct SplitBias {
  bool operator()(AnyGraph& graph) const;
};

struct FuseBias {
  bool operator()(AnyGraph& graph) const;
};

}  // namespace detail

/// A pass that gives the bias of each `linear`, convolution, `addmm` and `addbmm` an `add` node of its own.
inline constexpr detail::SplitBias split_bias;

/// The inverse: a pass that moves the addition of one number per channel into the `linear` or convolution before it. It
/// needs shapes.
inline constexpr detail::FuseBias fuse_bias;

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/passes/bias.ipp>
#endif
