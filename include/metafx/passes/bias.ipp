#pragma once

#ifdef METAFX_COMPILED
#include <metafx/passes/bias.hpp>
#endif

#include <cstddef>
#include <metafx/rewrite/rewriter.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/trace/functions.hpp>
#include <optional>
#include <vector>

namespace metafx::detail {

inline std::vector<Proxy> proxies(ProxyTracer& tracer, AnyNode node) {
  std::vector<Proxy> all;
  for (const Operand& operand : node.operands()) all.push_back(tracer.proxy(operand));
  return all;
}

// With a beta of zero the addend is not read, so a NaN in it does not spread.
inline Proxy combine(AnyNode node, Proxy product, Scalar alpha, Proxy addend, Scalar beta) {
  if (!alpha.equals(1)) product = product * alpha;
  if (beta.equals(0)) return product;
  if (node.mode().autocast) addend = addend.type_as(product);
  return product + (beta.equals(1) ? addend : addend * beta);
}

inline Proxy split_layer(ProxyTracer& tracer, AnyNode node, Int rank) {
  const std::vector<Proxy> x = proxies(tracer, node);
  const Proxy product = x[0].emit(CallFunction{}, node.op(), {x[0], x[1]});
  return combine(node, product, 1, rank == 0 ? x[2] : x[2].view(per_channel(rank)), 1);
}

METAFX_INLINE bool SplitBias::operator()(AnyGraph& graph) const {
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

inline std::optional<AnyNode> maker_of(const AnyGraph& graph, const Operand& operand) {
  const auto value = operand.value();
  const bool is_known = value && value->index == 0 && graph.node(value->node).has_metadata();
  return is_known ? std::optional(graph.node(value->node)) : std::nullopt;
}

inline bool fuse(Rewriter& rewriter, AnyNode add, std::size_t side) {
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

METAFX_INLINE bool FuseBias::operator()(AnyGraph& graph) const {
  Rewriter rewriter(graph);
  for (const AnyNode node : graph.nodes()) {
    if (node.op() == ops::Add{} && !fuse(rewriter, node, 0)) fuse(rewriter, node, 1);
  }
  return rewriter.finish();
}

}  // namespace metafx::detail
