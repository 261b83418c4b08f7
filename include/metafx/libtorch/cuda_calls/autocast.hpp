#pragma once

// Autocast as it is on a GPU, where other operators are cast than on the CPU. The lists are LibTorch's own.

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include <map>
#include <metafx/libtorch/aten/boxed.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <optional>
#include <span>
#include <string>

namespace metafx::detail {

inline std::optional<at::autocast::CastPolicy> cuda_cast_policy(const c10::FunctionSchema& schema) {
  using enum at::autocast::CastPolicy;
  static const auto policies = [] {
    std::map<std::string, at::autocast::CastPolicy> listed;
    at::autocast::CastPolicy policy = lower_precision_fp;
    // An entry is a name, or a name and an overload.
#define METAFX_LIST(...) listed.emplace(#__VA_ARGS__, policy);
    AT_FORALL_LOWER_PRECISION_FP(METAFX_LIST)
    policy = fp32;
    AT_FORALL_FP32(METAFX_LIST)
    policy = fp32_set_opt_dtype;
    AT_FORALL_FP32_SET_OPT_DTYPE(METAFX_LIST)
    policy = promote;
    AT_FORALL_PROMOTE(METAFX_LIST)
#undef METAFX_LIST
    listed.insert({{"norm, Scalar", fp32_append_dtype}, {"norm, ScalarOpt_dim", fp32_append_dtype}});
    // It is refused.
    listed.emplace("binary_cross_entropy", fp32);
    return listed;
  }();
  const std::string name(short_name(schema));
  const auto found = policies.find(schema.overload_name().empty() ? name : name + ", " + schema.overload_name());
  return found != policies.end() ? std::optional(found->second) : std::nullopt;
}

// Casts the arguments and makes the call, or returns false if the operator is on no list. The thread's settings for
// `device` stand for those of the GPU.
inline bool run_under_cuda_autocast(const c10::OperatorHandle& op, Stack& stack, at::DeviceType device) {
  using enum at::autocast::CastPolicy;
  const auto policy = cuda_cast_policy(op.schema());
  if (!policy) return false;
  require<Error>(op.schema().name() != "aten::binary_cross_entropy",
                 "on a GPU, PyTorch refuses binary_cross_entropy and BCELoss under autocast: use "
                 "binary_cross_entropy_with_logits or BCEWithLogitsLoss");
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // LibTorch caches a cast only to the precision that is set for the device of its tensor.
  const auto restore = c10::make_scope_exit(
      [outer = at::autocast::get_autocast_dtype(at::kCPU)] { at::autocast::set_autocast_dtype(at::kCPU, outer); });
  at::autocast::set_autocast_dtype(at::kCPU, at::autocast::get_autocast_dtype(device));
  const auto arguments = std::span(stack).last(op.schema().arguments().size());
  const auto is_cast = [](const at::Tensor& tensor) { return at::autocast::is_eligible(tensor, at::kCPU); };
  if (policy == fp32_append_dtype) {
    const at::Tensor& self = arguments[0].toTensor();
    const char* with_dtype = arguments.size() == 2 ? "ScalarOpt_dtype" : "ScalarOpt_dim_dtype";
    stack.emplace_back(is_cast(self) ? at::kFloat : self.scalar_type());
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::norm", with_dtype).callBoxed(stack);
    return true;
  }
  if (policy == fp32_set_opt_dtype) {
    c10::IValue& dtype = arguments[to_index(op.schema().argumentIndexWithName("dtype").value())];
    if (dtype.isNone() && is_cast(arguments[0].toTensor())) dtype = at::kFloat;
  } else {
    at::ScalarType dtype = policy == fp32 ? at::kFloat : at::autocast::get_autocast_dtype(at::kCPU);
    if (policy == promote) {
      for (const c10::IValue& argument : arguments) {
        for_each_tensor(argument,
                        [&](const at::Tensor& tensor) { dtype = at::autocast::prioritize(dtype, tensor, at::kCPU); });
      }
    }
    for (c10::IValue& argument : arguments) {
      replace_tensors(argument,
                      [&](const at::Tensor& tensor) { return at::autocast::cached_cast(dtype, tensor, at::kCPU); });
    }
  }
  op.callBoxed(stack);
  return true;
}

}  // namespace metafx::detail
