#pragma once

#include <metafx/ops/default_ops.hpp>
#include <metafx/rewrite/rewriter.hpp>
#include <metafx/trace/functions.hpp>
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
  bool operator()(AnyGraph& graph) const {
    Rewriter rewriter(graph);
    for (const AnyNode node : graph.nodes()) {
      if (const auto rank = biased_rank(graph, node); rank && node.operands()[2].value()) {
        rewriter.replace(node, [&](ProxyTracer& tracer) { return split_layer(tracer, node, *rank); });
      } else if (const auto addmm = node.op().as<ops::Addmm>()) {
        rewriter.replace(node, [&](ProxyTracer& tracer) {
          const std::vector<Proxy> x = proxies(tracer, node);
          return combine(node, linear(x[1], x[2].t()), addmm->alpha, x[0], addmm->beta);
        });
      } else if (const auto addbmm = node.op().as<ops::Addbmm>()) {
        rewriter.replace(node, [&](ProxyTracer& tracer) {
          const std::vector<Proxy> x = proxies(tracer, node);
          return combine(node, bmm(x[1], x[2]).sum(0), addbmm->alpha, x[0], addbmm->beta);
        });
      }
    }
    return rewriter.finish();
  }

 private:
  static std::vector<Proxy> proxies(ProxyTracer& tracer, AnyNode node) {
    std::vector<Proxy> all;
    for (const Operand& operand : node.operands()) all.push_back(tracer.proxy(operand));
    return all;
  }

  static Proxy split_layer(ProxyTracer& tracer, AnyNode node, Int rank) {
    const std::vector<Proxy> x = proxies(tracer, node);
    const Proxy product = x[0].emit(CallFunction{}, node.op(), {x[0], x[1]});
    return combine(node, product, 1, rank == 0 ? x[2] : x[2].view(per_channel(rank)), 1);
  }

  // With a beta of zero the addend is not read, so a NaN in it does not spread.
  static Proxy combine(AnyNode node, Proxy product, Scalar alpha, Proxy addend, Scalar beta) {
    if (alpha.to_double() != 1) product = product * alpha;
    if (beta.to_double() == 0) return product;
    if (node.mode().autocast) addend = addend.type_as(product);
    return product + (beta.to_double() != 1 ? addend * beta : addend);
  }
};

struct FuseBias {
  bool operator()(AnyGraph& graph) const {
    Rewriter rewriter(graph);
    for (const AnyNode node : graph.nodes()) {
      if (node.op() == ops::Add{} && !fuse(rewriter, node, 0)) fuse(rewriter, node, 1);
    }
    return rewriter.finish();
  }

 private:
  static std::optional<AnyNode> maker_of(const AnyGraph& graph, const Operand& operand) {
    const auto value = operand.value();
    const bool is_known = value && value->index == 0 && graph.node(value->node).has_metadata();
    return is_known ? std::optional(graph.node(value->node)) : std::nullopt;
  }

  static bool fuse(Rewriter& rewriter, AnyNode add, std::size_t side) {
    const AnyGraph& graph = rewriter.graph();
    const auto product = maker_of(graph, add.operands()[side]);
    auto bias = maker_of(graph, add.operands()[1 - side]);
    if (!product || !bias || product->uses().size() != 1) return false;
    const auto rank = biased_rank(graph, *product);
    if (!rank || product->operands()[2].value() || product->output().dim() <= *rank) return false;

    const MetaTensor& result = product->output();
    const Dims wanted = Dims{result.size(-1 - *rank)} + Dims::filled(*rank, 1);
    if (bias->output().sizes != wanted || bias->output().dtype != result.dtype) return false;
    std::vector<NodeId> absorbed{product->id()};
    if (*rank > 0 && bias->is<ops::View>() && graph.metadata(bias->operands()[0]).dim() == 1) {
      absorbed.push_back(bias->id());
      bias = maker_of(graph, bias->operands()[0]);
    }
    if (!bias || graph.metadata(product->operands()[1]).dim() < 2) return false;
    return rewriter.replace(
        add,
        [&](ProxyTracer& tracer) {
          const Proxy flat =
              bias->output().dim() == 1 ? tracer.proxy(bias->value()) : tracer.proxy(bias->value()).reshape({-1});
          return flat.emit(CallFunction{}, product->op(), {product->operands()[0], product->operands()[1], flat});
        },
        absorbed);
  }
};

}  // namespace detail

/// A pass that gives the bias of each `linear`, convolution, `addmm` and `addbmm` an `add` node of its own.
inline constexpr detail::SplitBias split_bias;

/// The inverse: a pass that moves the addition of one number per channel into the `linear` or convolution before it. It
/// needs shapes.
inline constexpr detail::FuseBias fuse_bias;

}  // namespace metafx
