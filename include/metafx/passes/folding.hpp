#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <metafx/ir/copy.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/rewrite/rewriter.hpp>
#include <metafx/trace/functions.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace metafx {

/// Holds the real tensors of a graph's attributes, as a `GraphModule` does. `evaluate` runs a graph that has no inputs,
/// keeps each result as a new constant named after `name`, and returns their paths and metadata.
template <class E>
concept Evaluator = requires(E& evaluator, const AnyGraph& graph, std::string_view name) {
  { evaluator.evaluate(graph, name) } -> std::same_as<std::vector<NamedTensor>>;
};

namespace detail {

// What a pass holds of its evaluator. One that can be copied together with its passes gives a handle for that.
template <Evaluator E>
auto handle_to(E& evaluator) {
  if constexpr (requires { evaluator.evaluator_handle(); }) {
    return evaluator.evaluator_handle();
  } else {
    return &evaluator;
  }
}

template <Evaluator E>
using EvaluatorHandle = decltype(handle_to(std::declval<E&>()));

inline Proxy add_constant(ProxyTracer& tracer, const NamedTensor& constant) {
  return tracer.proxy(tracer.graph().get_attr(constant.name, constant.tensor, Role::Constant));
}

template <Evaluator E>
class FoldConstants {
 public:
  FoldConstants(E& evaluator, Int most_bytes) : evaluator_(handle_to(evaluator)), most_bytes_(most_bytes) {}

  // One call at a time: a constant that only the next call reads is erased with that call.
  bool operator()(AnyGraph& graph) const {
    require_metadata(graph);
    Rewriter rewriter(graph);
    for (const AnyNode node : graph.nodes()) {
      if (!is_foldable(rewriter, node)) continue;
      rewriter.replace(node, [&](ProxyTracer& tracer) {
        std::vector<Proxy> constants;
        for (const NamedTensor& constant : evaluator_->evaluate(alone(graph, node), "folded")) {
          constants.push_back(add_constant(tracer, constant));
        }
        return constants;
      });
    }
    return rewriter.finish();
  }

 private:
  [[nodiscard]] bool is_foldable(Rewriter& rewriter, AnyNode node) const {
    if (!is_pure(node) || node.uses().empty() || rewriter.is_ever_written(node)) return false;
    const auto is_small = [&](const MetaTensor& result) {
      return result.defined() && result.storage_bytes <= most_bytes_;
    };
    return std::ranges::all_of(node.outputs(), is_small) &&
           std::ranges::all_of(node.operands(), [&](const Operand& operand) {
             if (!operand.value()) return true;
             const AnyNode source = rewriter.graph().node(operand.value()->node);
             return source.is<GetAttr>() && source.role() == Role::Constant && !rewriter.is_ever_written(source);
           });
  }

  static AnyGraph alone(const AnyGraph& graph, AnyNode node) {
    AnyGraph closed;
    const NodeId copy = GraphCopier(graph, closed, node.region()).copy(node);
    std::vector<Operand> results;
    for (std::uint32_t i = 0; i < node.outputs().size(); ++i) results.emplace_back(Value{copy, i});
    closed.output(std::move(results));
    return closed;
  }

  EvaluatorHandle<E> evaluator_;
  Int most_bytes_;
};

template <Evaluator E>
class FoldBatchNorm {
 public:
  explicit FoldBatchNorm(E& evaluator) : evaluator_(handle_to(evaluator)) {}

  bool operator()(AnyGraph& graph) const {
    require_metadata(graph);
    Rewriter rewriter(graph);
    for (const AnyNode node : graph.nodes()) {
      const std::optional<double> eps = inference_eps(node);
      if (eps && node.operands()[0].value()) fold(rewriter, graph.node(node.operands()[0].value()->node), node, *eps);
    }
    return rewriter.finish();
  }

 private:
  static std::optional<double> inference_eps(AnyNode node) {
    if (const auto norm = node.op().as<ops::BatchNorm>(); norm && !norm->training) return norm->eps;
    const auto kernel = node.op().as<ops::NativeBatchNormNoTraining>();
    return kernel ? std::optional(kernel->eps) : std::nullopt;
  }

  // The dimension of the weight that has the output's channels, if one has them all.
  static std::optional<Int> channel_dim(AnyNode layer) {
    std::optional<ops::Convolution> kernel = layer.op().as<ops::Convolution>();
    if (const auto op = layer.op().as<ops::TunedConvolution>()) kernel = static_cast<const ops::Convolution&>(*op);
    if (const auto op = layer.op().as<ops::ConvTranspose1d>()) kernel = op->kernel();
    if (const auto op = layer.op().as<ops::ConvTranspose2d>()) kernel = op->kernel();
    if (const auto op = layer.op().as<ops::ConvTranspose3d>()) kernel = op->kernel();
    if (!kernel || !kernel->transposed) return 0;
    return kernel->groups == 1 ? std::optional<Int>(1) : std::nullopt;
  }

  static bool has_fixed_state(Rewriter& rewriter, AnyNode node) {
    return std::ranges::all_of(node.operands().subspan(1), [&](const Operand& operand) {
      if (!operand.value()) return true;
      const AnyNode source = rewriter.graph().node(operand.value()->node);
      return source.is<GetAttr>() && !rewriter.is_ever_written(source);
    });
  }

  void fold(Rewriter& rewriter, AnyNode layer, AnyNode norm, double eps) const {
    const AnyGraph& graph = rewriter.graph();
    const std::optional<Int> rank = biased_rank(graph, layer);
    if (!rank || layer.uses().size() != 1 || layer.output().dim() != *rank + 2 || !channel_dim(layer)) return;
    if (!has_fixed_state(rewriter, layer) || !has_fixed_state(rewriter, norm)) return;
    if (!std::ranges::all_of(norm.uses(), [&](Use use) { return graph.value_at(use).index == 0; })) return;
    const NodeId absorbed = layer.id();
    rewriter.replace(norm,
                     [&](ProxyTracer& tracer) {
                       const std::vector<NamedTensor> state =
                           evaluator_->evaluate(folded_state(graph, layer, norm, eps), layer.name());
                       const Proxy weight = add_constant(tracer, state.at(0));
                       const Proxy bias = add_constant(tracer, state.at(1));
                       const Proxy result =
                           weight.emit(CallFunction{}, layer.op(), {layer.operands()[0], weight, bias});
                       tracer.graph().set_module(Operand(result).value()->node, layer.module());
                       return result;
                     },
                     {&absorbed, 1});
  }

  // A graph that computes the new weight and bias, in double precision.
  static AnyGraph folded_state(const AnyGraph& graph, AnyNode layer, AnyNode norm, double eps) {
    AnyGraph closed;
    GraphCopier copier(graph, closed);
    ProxyTracer tracer(closed, {.mode = {.grad_enabled = false}});
    const auto read = [&](AnyNode node, std::size_t position) {
      const Proxy tensor = tracer.proxy(copier[node.operands()[position]]);
      return tensor.defined() ? tensor.to(DType::Float64) : tensor;
    };
    const auto gain = read(norm, 1);
    const auto shift = read(norm, 2);
    const auto bias = read(layer, 2);
    const Proxy mean = read(norm, 3);
    Proxy scale = rsqrt(read(norm, 4) + eps);
    if (gain.defined()) scale = scale * gain;
    const Proxy scaled_bias = (bias.defined() ? bias - mean : -mean) * scale;

    const MetaTensor weight = graph.metadata(layer.operands()[1]);
    const Proxy new_weight = read(layer, 1) * scale.view(per_channel(weight.dim() - 1 - *channel_dim(layer)));
    closed.output(
        {new_weight.to(weight.dtype), (shift.defined() ? scaled_bias + shift : scaled_bias).to(weight.dtype)});
    return closed;
  }

  EvaluatorHandle<E> evaluator_;
};

}  // namespace detail

/// A pass that replaces each call on constants alone by its result, unless that takes more than `most_bytes`.
/// Parameters and buffers are no constants. It needs shapes.
template <Evaluator E>
auto fold_constants(E& evaluator, Int most_bytes = Int{64} << 20) {
  return detail::FoldConstants<E>(evaluator, most_bytes);
}

/// A pass for inference that folds each batch norm in evaluation mode into the convolution or `linear` before it. The
/// new weights are constants, and the model's own stay as they are. It needs shapes.
template <Evaluator E>
auto fold_batch_norm(E& evaluator) {
  return detail::FoldBatchNorm<E>(evaluator);
}

}  // namespace metafx
