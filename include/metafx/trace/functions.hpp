#pragma once

// The commonest functions of torch and torch.nn.functional, on proxies. op_functions.hpp has the others.
// They are templates so that a program compiles only the rules that it uses.

#include <concepts>
#include <metafx/ops/activation.hpp>
#include <metafx/ops/attention.hpp>
#include <metafx/ops/batch_norm.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/ops/convolution.hpp>
#include <metafx/ops/gather.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/normalization.hpp>
#include <metafx/ops/pooling.hpp>
#include <metafx/ops/random.hpp>
#include <metafx/ops/rearrange.hpp>
#include <metafx/ops/softmax.hpp>
#include <metafx/ops/unary.hpp>
#include <metafx/trace/proxy.hpp>
#include <vector>

namespace metafx {
namespace detail {

template <class T>
concept Traced = std::same_as<T, Proxy>;

// Two proxies, or a proxy and a number.
template <class A, class B>
concept TracedPair =
    (Traced<A> && (Traced<B> || std::convertible_to<B, Scalar>)) || (std::convertible_to<A, Scalar> && Traced<B>);

}  // namespace detail

/// Records `add`. Either side may be a plain number.
template <class A, class B>
  requires detail::TracedPair<A, B>
constexpr Proxy operator+(const A& a, const B& b) {
  return detail::Traced<A> ? call(ops::Add{}, a, b) : call(ops::Add{}, b, a);
}

/// Records `sub`, or `rsub` if the left side is a plain number.
template <class A, class B>
  requires detail::TracedPair<A, B>
constexpr Proxy operator-(const A& a, const B& b) {
  return detail::Traced<A> ? call(ops::Sub{}, a, b) : call(ops::Rsub{}, b, a);
}

/// Records `mul`. Either side may be a plain number.
template <class A, class B>
  requires detail::TracedPair<A, B>
constexpr Proxy operator*(const A& a, const B& b) {
  return detail::Traced<A> ? call(ops::Mul{}, a, b) : call(ops::Mul{}, b, a);
}

/// Records `div`, or `reciprocal` and `mul` if the left side is a plain number.
template <class A, class B>
  requires detail::TracedPair<A, B>
constexpr Proxy operator/(const A& a, const B& b) {
  return detail::Traced<A> ? call(ops::Div{}, a, b) : call(ops::Mul{}, call(ops::Reciprocal{}, b), a);
}

/// Records `neg`.
constexpr Proxy operator-(const detail::Traced auto& x) { return call(ops::Neg{}, x); }

/// Records `torch.abs`.
constexpr Proxy abs(const detail::Traced auto& x) { return call(ops::Abs{}, x); }
/// Records `torch.cos`.
constexpr Proxy cos(const detail::Traced auto& x) { return call(ops::Cos{}, x); }
/// Records `torch.exp`.
constexpr Proxy exp(const detail::Traced auto& x) { return call(ops::Exp{}, x); }
/// Records `torch.log`.
constexpr Proxy log(const detail::Traced auto& x) { return call(ops::Log{}, x); }
/// Records `torch.relu`.
constexpr Proxy relu(const detail::Traced auto& x) { return call(ops::Relu{}, x); }
/// Records `torch.rsqrt`.
constexpr Proxy rsqrt(const detail::Traced auto& x) { return call(ops::Rsqrt{}, x); }
/// Records `torch.sigmoid`.
constexpr Proxy sigmoid(const detail::Traced auto& x) { return call(ops::Sigmoid{}, x); }
/// Records `torch.nn.functional.silu`.
constexpr Proxy silu(const detail::Traced auto& x) { return call(ops::Silu{}, x); }
/// Records `torch.sin`.
constexpr Proxy sin(const detail::Traced auto& x) { return call(ops::Sin{}, x); }
/// Records `torch.sqrt`.
constexpr Proxy sqrt(const detail::Traced auto& x) { return call(ops::Sqrt{}, x); }
/// Records `torch.tanh`.
constexpr Proxy tanh(const detail::Traced auto& x) { return call(ops::Tanh{}, x); }

/// Records `torch.nn.functional.gelu`.
constexpr Proxy gelu(const detail::Traced auto& x, std::string_view approximate = "none") {
  return call(ops::Gelu{{}, approximate}, x);
}
/// Records `torch.pow`.
constexpr Proxy pow(const detail::Traced auto& x, const std::convertible_to<Operand> auto& exponent) {
  return call(ops::Pow{}, x, exponent);
}
/// Records `torch.softmax`.
constexpr Proxy softmax(const detail::Traced auto& x, Int dim) { return call(ops::Softmax{{}, dim}, x); }
/// Records `torch.log_softmax`.
constexpr Proxy log_softmax(const detail::Traced auto& x, Int dim) { return call(ops::LogSoftmax{{}, dim}, x); }
/// Records `torch.dropout`.
constexpr Proxy dropout(const detail::Traced auto& x, double p, bool train) {
  return call(ops::Dropout{{}, p, train}, x);
}

/// Records `torch.matmul`.
constexpr Proxy matmul(const detail::Traced auto& a, const Proxy& b) { return call(ops::Matmul{}, a, b); }
/// Records `torch.mm`.
constexpr Proxy mm(const detail::Traced auto& a, const Proxy& b) { return call(ops::Mm{}, a, b); }
/// Records `torch.bmm`.
constexpr Proxy bmm(const detail::Traced auto& a, const Proxy& b) { return call(ops::Bmm{}, a, b); }
/// Records `torch.nn.functional.linear`.
constexpr Proxy linear(const detail::Traced auto& x, const Proxy& weight, const Proxy& bias = {}) {
  return call(ops::Linear{}, x, weight, bias);
}
/// Records `torch.embedding`.
constexpr Proxy embedding(const detail::Traced auto& weight, const Proxy& indices) {
  return call(ops::Embedding{}, weight, indices);
}

/// Records `torch.nn.functional.conv2d`.
constexpr Proxy conv2d(const detail::Traced auto& x, const Proxy& weight, const Proxy& bias = {},
                       const Dims& stride = {1}, const Dims& padding = {0}, const Dims& dilation = {1},
                       Int groups = 1) {
  return call(ops::Conv2d{{}, stride, padding, dilation, groups}, x, weight, bias);
}
/// Records `torch.nn.functional.max_pool2d`.
constexpr Proxy max_pool2d(const detail::Traced auto& x, const Dims& kernel_size, const Dims& stride = {},
                           const Dims& padding = {0}) {
  return call(ops::MaxPool2d{{}, kernel_size, stride, padding}, x);
}
/// Records `torch.nn.functional.adaptive_avg_pool2d`.
constexpr Proxy adaptive_avg_pool2d(const detail::Traced auto& x, const Dims& output_size) {
  return call(ops::AdaptiveAvgPool2d{{}, output_size}, x);
}

/// Records `torch.nn.functional.layer_norm`.
constexpr Proxy layer_norm(const detail::Traced auto& x, const Dims& normalized_shape, const Proxy& weight = {},
                           const Proxy& bias = {}, double eps = 1e-5) {
  return call(ops::LayerNorm{{}, normalized_shape, eps}, x, weight, bias);
}
/// Records `torch.batch_norm`.
constexpr Proxy batch_norm(const detail::Traced auto& x, const Proxy& weight, const Proxy& bias,
                           const Proxy& running_mean, const Proxy& running_var, bool training, double momentum = 0.1,
                           double eps = 1e-5) {
  return call(ops::BatchNorm{{}, training, momentum, eps}, x, weight, bias, running_mean, running_var);
}

/// Records `torch.nn.functional.scaled_dot_product_attention`.
constexpr Proxy scaled_dot_product_attention(const detail::Traced auto& query, const Proxy& key, const Proxy& value,
                                             const Proxy& attn_mask = {}, double dropout_p = 0,
                                             bool is_causal = false) {
  return call(ops::ScaledDotProductAttention{{}, dropout_p, is_causal}, query, key, value, attn_mask);
}

/// Records `torch.cat`.
template <detail::Traced P = Proxy>
constexpr Proxy cat(const std::vector<P>& tensors, Int dim = 0) {
  require(!tensors.empty(), "cat: it needs a tensor");
  return tensors.front().emit(CallFunction{}, ops::Cat{{}, dim}, {tensors.begin(), tensors.end()});
}

}  // namespace metafx
