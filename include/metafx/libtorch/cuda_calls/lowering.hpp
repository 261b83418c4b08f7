#pragma once

// LibTorch's composite operators ask for the device of their tensors, and a traced tensor is on the CPU. These are the
// calls that they would make on a GPU.

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <metafx/device/cuda_choice.hpp>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <optional>
#include <string_view>
#include <utility>

namespace metafx::detail {

class CudaLowering {
 public:
  // Replaces the call's arguments by its result, or returns false if a GPU does as the CPU does.
  static bool run(const c10::FunctionSchema& schema, Stack& stack, int capability) {
    static const std::map<std::string_view, at::Tensor (CudaLowering::*)() const> lowerings{
        {"aten::dropout", &CudaLowering::dropout},
        {"aten::batch_norm", &CudaLowering::batch_norm},
        {"aten::group_norm", &CudaLowering::group_norm},
        {"aten::softmax", &CudaLowering::softmax<false>},
        {"aten::log_softmax", &CudaLowering::softmax<true>},
        {"aten::scaled_dot_product_attention", &CudaLowering::attention}};
    const auto found = lowerings.find(schema.name());
    if (found == lowerings.end() || schema.is_mutable()) return false;
    const std::size_t count = schema.arguments().size();
    at::Tensor result = (CudaLowering(torch::jit::last(stack, count), capability).*found->second)();
    if (!result.defined()) return false;
    torch::jit::drop(stack, count);
    stack.emplace_back(std::move(result));
    return true;
  }

 private:
  CudaLowering(c10::ArrayRef<c10::IValue> arguments, int capability) : arguments_(arguments), capability_(capability) {}

  [[nodiscard]] at::Tensor tensor(std::size_t position) const {
    return arguments_[position].isTensor() ? arguments_[position].toTensor() : at::Tensor();
  }

  [[nodiscard]] at::Tensor dropout() const {
    const double p = arguments_[1].toDouble();
    const bool is_fused = arguments_[2].toBool() && p > 0 && p < 1 && tensor(0).numel() > 0;
    return is_fused ? std::get<0>(at::native_dropout(tensor(0), p, true)) : at::Tensor();
  }

  [[nodiscard]] at::Tensor batch_norm() const {
    const at::Tensor input = tensor(0);
    const bool training = arguments_[5].toBool();
    const std::array state{meta_of(tensor(1)), meta_of(tensor(2)), meta_of(tensor(3)), meta_of(tensor(4))};
    if (!suits_cudnn_batch_norm(meta_of(input), state, training)) return {};
    const auto dense = [&](std::size_t at) { return tensor(at).defined() ? tensor(at).contiguous() : tensor(at); };
    return std::get<0>(at::cudnn_batch_norm(input.contiguous(input.suggest_memory_format()), dense(1), dense(2),
                                            dense(3), dense(4), training, arguments_[6].toDouble(),
                                            arguments_[7].toDouble()));
  }

  // It has no kernel for channels-last.
  [[nodiscard]] at::Tensor group_norm() const {
    if (tensor(0).is_contiguous()) return {};
    return at::group_norm(tensor(0).contiguous(), arguments_[1].toInt(), tensor(2), tensor(3),
                          arguments_[4].toDouble());
  }

  // It widens float16 as it reads it, though not bfloat16.
  template <bool Log>
  [[nodiscard]] at::Tensor softmax() const {
    const bool widens =
        tensor(0).scalar_type() == at::kHalf && arguments_[2].toOptional<at::ScalarType>() == at::kFloat;
    if (!widens || !arguments_[1].isInt()) return {};
    return Log ? at::_log_softmax(tensor(0), arguments_[1].toInt(), true)
               : at::_softmax(tensor(0), arguments_[1].toInt(), true);
  }

  // As `sdpa_kernel` has left it. A GPU changes the process's first order at its first call of attention.
  [[nodiscard]] AttentionOrder attention_order() const {
    using enum AttentionKernel;
    at::Context& context = at::globalContext();
    const std::map<at::SDPBackend, AttentionKernel> kernels{{at::SDPBackend::flash_attention, Flash},
                                                            {at::SDPBackend::efficient_attention, Efficient},
                                                            {at::SDPBackend::math, Math},
                                                            {at::SDPBackend::cudnn_attention, Cudnn}};
    AttentionOrder order;
    for (const at::SDPBackend backend : context.sDPPriorityOrder()) {
      if (kernels.contains(backend)) order.push_back(kernels.at(backend));
    }
    if (order == AttentionOrder{Flash, Efficient, Math, Cudnn}) order = usual_attention_order(capability_);
    const bool must_repeat = context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly();
    const std::array is_allowed{context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(),
                                context.userEnabledMathSDP(), context.userEnabledCuDNNSDP() && !must_repeat};
    AttentionOrder allowed;
    for (const AttentionKernel kernel : order) {
      if (is_allowed[static_cast<std::size_t>(kernel)]) allowed.push_back(kernel);
    }
    return allowed;
  }

  [[nodiscard]] at::Tensor attention() const {
    const AttentionCall call{{{},
                              arguments_[4].toDouble(),
                              arguments_[5].toBool(),
                              arguments_[6].toOptional<double>(),
                              arguments_[7].toBool()},
                             meta_of(tensor(0)),
                             meta_of(tensor(1)),
                             meta_of(tensor(2)),
                             meta_of(tensor(3))};
    const ops::ScaledDotProductAttention& settings = call.settings;
    const AttentionKernel kernel = attention_kernel(call, capability_, attention_order());
    if (kernel == AttentionKernel::Flash) return flash_attention(settings);
    const at::Tensor mask = additive_mask();
    if (kernel == AttentionKernel::Math) {
      return std::get<0>(at::_scaled_dot_product_attention_math(
          tensor(0), tensor(1), tensor(2), mask.defined() ? std::optional(mask) : std::nullopt, settings.dropout_p,
          settings.is_causal, std::nullopt, settings.scale, settings.enable_gqa));
    }
    const bool trains =
        at::GradMode::is_enabled() && (call.query.requires_grad || call.key.requires_grad || call.value.requires_grad);
    if (kernel == AttentionKernel::Cudnn) {
      return std::get<0>(at::_scaled_dot_product_cudnn_attention(tensor(0), tensor(1), tensor(2), mask, trains,
                                                                 settings.dropout_p, settings.is_causal, false,
                                                                 settings.scale));
    }
    return std::get<0>(at::_scaled_dot_product_efficient_attention(tensor(0), tensor(1), tensor(2), aligned(mask),
                                                                   trains, settings.dropout_p, settings.is_causal,
                                                                   settings.scale));
  }

  [[nodiscard]] at::Tensor flash_attention(const ops::ScaledDotProductAttention& settings) const {
    const Int head = tensor(0).size(-1);
    const auto padded = [&](std::size_t at) {
      return head % 8 == 0 ? tensor(at) : at::pad(tensor(at), {0, 8 - (head % 8)});
    };
    const std::array operands{padded(0), padded(1), padded(2)};
    const at::Tensor result = std::get<0>(at::_scaled_dot_product_flash_attention(
        operands[0], operands[1], operands[2], settings.dropout_p, settings.is_causal, false,
        settings.scale.value_or(1 / std::sqrt(static_cast<double>(head)))));
    return head % 8 == 0 ? result : result.slice(-1, 0, head);
  }

  [[nodiscard]] at::Tensor additive_mask() const {
    at::Tensor mask = tensor(3);
    if (!mask.defined() || mask.scalar_type() != at::kBool) return mask;
    const at::Tensor hidden = at::scalar_tensor(-std::numeric_limits<double>::infinity(), tensor(0).options());
    return at::where(mask, at::scalar_tensor(0.0, tensor(0).options()), hidden);
  }

  // The efficient kernel reads a mask in rows that start at multiples of 8.
  [[nodiscard]] std::optional<at::Tensor> aligned(at::Tensor mask) const {
    if (!mask.defined()) return std::nullopt;
    const Int length = mask.size(-1);
    const auto outer = mask.strides().slice(0, to_index(mask.dim() - 1));
    if (mask.stride(-1) != 1 || !std::ranges::all_of(outer, [](Int stride) { return stride % 8 == 0; })) {
      mask = at::pad(mask, {0, 8 - (length % 8)}).slice(-1, 0, length);
    }
    return mask.expand({tensor(0).size(0), tensor(0).size(1), tensor(0).size(2), tensor(1).size(2)});
  }

  c10::ArrayRef<c10::IValue> arguments_;
  int capability_;
};

}  // namespace metafx::detail
