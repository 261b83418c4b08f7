#pragma once

#include <ATen/ScalarOps.h>

#include "sampler.hpp"

namespace samples {

inline Arguments unary(Sampler& s) {
  return {{"self", s.any_tensor()}, {"n", 2}, {"decimals", 1}, {"threshold", 0}, {"value", 1}};
}

// In place, these refuse an expanded tensor only if they have something to change.
inline Arguments often_idle(Sampler& s) {
  const at::Tensor sampled = s.named("dropout") ? s.float_tensor(s.sizes()) : s.any_tensor();
  const at::Tensor input = s.name().ends_with('_') ? sampled.clone() : sampled;
  return {{"input", input}, {"self", input}, {"p", s.pick({0.0, 0.3, 0.3, 1.0, 1.5})}, {"train", !s.one_in(4)}};
}

inline Arguments binary(Sampler& s) {
  const Sizes shape = s.sizes();
  Arguments arguments{{"self", s.operand("self", shape, s.any_dtype())},
                      {"other", s.operand("other", shape, s.any_dtype())},
                      {"exponent", s.operand("exponent", shape, s.any_dtype())},
                      {"alpha", s.one_in(4) ? at::Scalar(0.5) : at::Scalar(1)},
                      {"rounding_mode", s.maybe(std::string(s.pick({"trunc", "floor"})))}};
  if (s.kind_of("other") == c10::TypeKind::TensorType && s.one_in(6))
    arguments["other"] = at::native::wrapped_scalar_tensor(s.number());
  if (s.kind_of("other") == c10::TypeKind::TensorType && s.one_in(12)) arguments["other"] = s.any_tensor();
  return arguments;
}

inline Arguments pointwise_backward(Sampler& s) {
  const at::Tensor saved = s.float_tensor(s.sizes());
  return {{"grad_output", s.like(saved)},
          {"grad_out", s.like(saved)},
          {"lambd", 0.5},
          {"self", saved},
          {"output", saved},
          {"buffer", s.like(saved)},
          {"self_or_result", saved},
          {"mask", s.tensor(saved.sizes().vec(), at::kBool)},
          {"weight", s.tensor(s.broadcastable(saved.sizes().vec()), saved.scalar_type())},
          {"threshold", 1},
          {"min_val", 0},
          {"max_val", 6},
          {"alpha", 1},
          {"beta", 1},
          {"scale", 1.0},
          {"input_scale", 1},
          {"negative_slope", 0.1},
          {"is_result", false},
          {"self_is_result", false}};
}

inline Arguments glu(Sampler& s) {
  const at::Tensor self = s.float_tensor(s.sizes());
  Arguments arguments{{"self", self}, {"dim", s.dim(self.dim())}};
  if (s.named("backward")) arguments["grad_output"] = s.like(run("glu", arguments)[0]);
  return arguments;
}

inline Arguments where(Sampler& s) {
  const Sizes shape = s.sizes();
  return s.spoiled({{"condition", s.operand("condition", shape, at::kBool)},
                    {"self", s.operand("self", shape, s.any_dtype())},
                    {"other", s.operand("other", shape, s.any_dtype())}});
}

inline Arguments masked_fill(Sampler& s) {
  const at::Tensor self = s.any_tensor();
  return s.spoiled({{"self", self},
                    {"mask", s.operand("mask", self.sizes().vec(), at::kBool)},
                    {"value", s.operand("value", {}, s.any_dtype())}});
}

inline Arguments clamp(Sampler& s) {
  const at::Tensor self = s.any_tensor();
  Arguments arguments{{"self", self},
                      {"min", s.operand("min", self.sizes().vec(), s.any_dtype())},
                      {"max", s.operand("max", self.sizes().vec(), s.any_dtype())}};
  for (const char* bound : {"min", "max"}) {
    if (s.has("min") && s.has("max") && s.one_in(4)) arguments.erase(bound);
  }
  return arguments;
}

inline Arguments ternary(Sampler& s) {
  const Sizes shape = s.sizes();
  const at::ScalarType dtype = s.any_dtype();
  Arguments arguments;
  for (const char* name : {"self", "end", "weight", "tensor1", "tensor2"}) {
    if (s.has(name)) arguments[name] = s.operand(name, shape, dtype);
  }
  return s.spoiled(arguments);
}

inline std::vector<Recipe> pointwise_recipes() {
  return {
      {"abs acos acosh angle asin asinh atan atanh bitwise_not ceil cos cosh digamma elu erf erfc erfinv exp exp2 "
       "expm1 floor frac frexp gelu hardshrink hardsigmoid hardswish hardtanh i0 isnan isneginf isposinf leaky_relu "
       "lgamma log log10 log1p log2 log_sigmoid_forward logical_not logit mish neg polygamma reciprocal relu relu6 "
       "round rsqrt sgn sigmoid sign signbit silu sin sinc sinh softplus softshrink special_entr special_erfcx "
       "special_i0e special_i1 special_i1e special_log_ndtr special_ndtri sqrt square tan tanh threshold trunc",
       unary},
      {"add sub rsub mul div pow remainder fmod floor_divide atan2 maximum minimum max.other min.other eq ne lt le gt "
       "ge logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor __and__ __or__ __lshift__ __rshift__ "
       "copysign fmax fmin hypot logaddexp logaddexp2 nextafter xlogy special_xlog1py",
       binary},
      {"elu_backward gelu_backward hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward "
       "leaky_relu_backward log_sigmoid_backward logit_backward mish_backward sigmoid_backward silu_backward "
       "softplus_backward softshrink_backward tanh_backward threshold_backward native_dropout_backward _prelu_kernel "
       "_prelu_kernel_backward",
       pointwise_backward},
      {"glu glu_backward", glu},
      {"where", where},
      {"masked_fill", masked_fill},
      {"clamp clamp_min clamp_max", clamp},
      {"lerp addcmul addcdiv", ternary},
      {"dropout native_dropout nan_to_num", often_idle},
  };
}

}  // namespace samples
